package front

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// togetherWithin is how close in time two signs of failure must be for their order to mean nothing.
	// It is below the 200 ms for which the library holds back a rank that failed because of another.
	togetherWithin = 80 * time.Millisecond
	// exitPatience is how long a rank that has hung up gets to print its error and exit by itself.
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
// the news of it arrives here, so the first report need not be about the cause. It has no clock of its own.
type judge struct {
	suspects []*suspect // in the order of their first sign of failure
	first    *suspect   // the first whose failure became known
}

type suspect struct {
	rank     int
	since    time.Time
	failure  *Failure // nil while the rank has hung up and still runs
	known    time.Time
	resigned bool // it said so itself, before any peer could know
}

// suspect notes a sign that a rank is failing, and returns its record. Once some failure is known,
// new signs are its consequences, and get none.
func (j *judge) suspect(rank int, now time.Time) *suspect {
	if i := slices.IndexFunc(j.suspects, func(s *suspect) bool { return s.rank == rank }); i >= 0 {
		return j.suspects[i]
	}
	if j.first != nil {
		return nil
	}
	s := &suspect{rank: rank, since: now}
	j.suspects = append(j.suspects, s)
	return s
}

// failed notes how a rank has failed.
func (j *judge) failed(rank int, failure *Failure, now time.Time) {
	if s := j.suspect(rank, now); s != nil && s.failure == nil {
		s.failure, s.known = failure, now
		if j.first == nil {
			j.first = s
		}
	}
}

// verdict returns the job's failure, or else the time to ask again, which is zero if nothing is wrong.
func (j *judge) verdict(now time.Time) (*Failure, time.Time) {
	if len(j.suspects) == 0 {
		return nil, time.Time{}
	}
	earliest := j.suspects[0]
	together, undecided := earliest.since.Add(togetherWithin), false
	for _, s := range j.suspects {
		switch {
		case s.since.After(together):
		case s.failure == nil:
			undecided = true
		case s.failure.Signal != 0: // a peer's failure makes a rank exit, but does not kill it
			return s.failure, time.Time{}
		}
	}
	limit := earliest.since.Add(exitPatience)
	switch {
	case earliest.resigned && earliest.failure == nil && now.Before(limit):
		return nil, limit
	case earliest.resigned && earliest.failure != nil:
		return earliest.failure, time.Time{}
	case undecided && now.Before(together):
		return nil, together
	case !earliest.resigned && j.first != nil && !j.first.known.After(together):
		return j.first.failure, time.Time{}
	case earliest.failure != nil:
		return earliest.failure, time.Time{}
	case now.Before(limit):
		return nil, limit
	}
	return rankFailure(earliest.rank, 1, "left the job without finalizing"), time.Time{}
}
