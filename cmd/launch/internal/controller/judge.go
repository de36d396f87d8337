package controller

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// togetherWithin is how close in time two signs of failure must be for their order to mean nothing.
	togetherWithin = 80 * time.Millisecond
	// exitPatience is how long a rank that has hung up without a word gets to print its error and exit by itself.
	exitPatience = time.Second
)

// Failure is why a job did not succeed.
type Failure struct {
	Status  int            // launch's exit status, never 0
	Signal  syscall.Signal // the signal behind Status, if any
	Message string         // empty where a Unix command would be silent; a rank's lacks its subject

	ofRank bool
	rank   int   // whose failure it is, if ofRank
	lost   *node // the node whose agent is gone, if that is the failure
}

// sentence returns the whole message. Host is where the rank ran, or empty if that goes without saying.
func (f *Failure) sentence(host string) string {
	switch {
	case !f.ofRank:
		return f.Message
	case host == "":
		return fmt.Sprintf("rank %d %s", f.rank, f.Message)
	}
	return fmt.Sprintf("rank %d on %s %s", f.rank, host, f.Message)
}

func rankFailure(rank, status int, what string) *Failure {
	if status &= 0xff; status == 0 {
		status = 1
	}
	return &Failure{Status: status, Message: what, ofRank: true, rank: rank}
}

func signalFailure(signal syscall.Signal) *Failure {
	return &Failure{Status: 128 + int(signal), Signal: signal}
}

// exitFailure returns nil for a status of 0.
func exitFailure(rank int, status unix.WaitStatus) *Failure {
	switch {
	case status.Signaled():
		failure := signalFailure(status.Signal())
		name := unix.SignalName(status.Signal())
		if name == "" {
			name = status.Signal().String()
		}
		failure.ofRank, failure.rank, failure.Message = true, rank, "was killed by "+name
		return failure
	case status.ExitStatus() != 0:
		return rankFailure(rank, status.ExitStatus(), fmt.Sprint("exited with status ", status.ExitStatus()))
	}
	return nil
}

// judge finds the rank that failed first. A failure spreads to other ranks within microseconds, faster than
// the news of it arrives here, so the first report need not be about the cause. Ranks of the library say which peer
// made them fail (see cause.go); for the others, there is only the time. It has no clock of its own.
type judge struct {
	exitTimeout time.Duration // for a rank that has resigned, or that may be why others fail
	exited      []bool        // by rank
	signs       []*suspect    // by rank; nil for one that has shown no sign of failure
	peerErrors  [][]peerError // by rank, oldest first

	suspects []*suspect // in the order of their first sign, up to the first failure that became known
	first    *suspect   // whose failure that is
	awaited  int        // the rank for which the last verdict waited
}

type suspect struct {
	rank     int
	since    time.Time
	failure  *Failure // nil while the rank has hung up and still runs
	known    time.Time
	resigned bool // it said so itself, before any peer could know
}

func newJudge(size int, exitTimeout time.Duration) judge {
	return judge{exitTimeout: exitTimeout, exited: make([]bool, size), signs: make([]*suspect, size), peerErrors: make([][]peerError, size)}
}

// sign returns the record of a rank that is failing. By that alone it is the cause only if a peer error leads to it.
func (j *judge) sign(rank int, now time.Time) *suspect {
	if j.signs[rank] == nil {
		j.signs[rank] = &suspect{rank: rank, since: now}
	}
	return j.signs[rank]
}

// suspect is sign for a rank that may be the cause. Once some failure is known, new signs are its consequences.
func (j *judge) suspect(rank int, now time.Time) *suspect {
	if j.signs[rank] == nil && j.first == nil {
		j.suspects = append(j.suspects, j.sign(rank, now))
	}
	return j.sign(rank, now)
}

// failed notes how a rank has failed.
func (j *judge) failed(s *suspect, failure *Failure, now time.Time) {
	if s.failure != nil {
		return
	}
	s.failure, s.known = failure, now
	if j.first == nil && slices.Contains(j.suspects, s) {
		j.first = s
	}
}

// verdict returns the job's failure, or else the time to ask again, which is zero if nothing is wrong.
func (j *judge) verdict(now time.Time) (*Failure, time.Time) {
	if len(j.suspects) == 0 {
		return nil, time.Time{}
	}
	cause, wait := j.trace(now)
	j.awaited = cause
	switch {
	case !wait.IsZero():
		return nil, wait
	case cause != j.suspects[0].rank:
		return j.verdictAmong([]*suspect{j.signs[cause]}, now)
	}
	return j.verdictAmong(slices.DeleteFunc(slices.Clone(j.suspects), func(s *suspect) bool {
		_, explained := j.explanation(s.rank, now)
		return explained && s.rank != cause
	}), now)
}

// verdictAmong is verdict for suspects that blame no peer.
func (j *judge) verdictAmong(suspects []*suspect, now time.Time) (*Failure, time.Time) {
	earliest := suspects[0]
	together, undecided := earliest.since.Add(togetherWithin), false
	var first *suspect // to have its failure known
	for _, s := range suspects {
		switch {
		case s.since.After(together):
		case s.failure == nil:
			undecided = true
		case s.failure.Signal != 0: // a peer's failure makes a rank exit, but does not kill it
			return s.failure, time.Time{}
		case first == nil || s.known.Before(first.known):
			first = s
		}
	}
	limit := earliest.since.Add(exitPatience)
	if earliest.resigned {
		limit = earliest.since.Add(j.exitTimeout)
	}
	switch {
	case earliest.resigned && earliest.failure == nil && now.Before(limit):
		return nil, limit
	case earliest.resigned && earliest.failure != nil:
		return earliest.failure, time.Time{}
	case undecided && now.Before(together):
		return nil, together
	case !earliest.resigned && first != nil && !first.known.After(together):
		return first.failure, time.Time{}
	case earliest.failure != nil:
		return earliest.failure, time.Time{}
	case now.Before(limit):
		return nil, limit
	}
	return rankFailure(earliest.rank, 1, "left the job without finalizing"), time.Time{}
}
