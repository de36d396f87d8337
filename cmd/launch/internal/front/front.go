// Package front is the process that the user starts. It speaks to the agent of each node, serves PMI's store and
// barrier, writes the job's output, and decides when the job ends and with what status.
package front

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

const (
	// failureGrace is how long ranks get between SIGTERM and SIGKILL once the job has failed.
	failureGrace = 500 * time.Millisecond
	// leftoverGrace is how long processes that outlive the last rank get to finish, such as a filter of its output.
	leftoverGrace = time.Second
	// outputGrace is how long a stalled reader can keep launch alive after the ranks of an interrupted job are gone.
	outputGrace = time.Second
	// repeatAfter tells a second Ctrl-C from one that arrives twice, from the terminal and from a parent.
	repeatAfter = 200 * time.Millisecond
)

// Job is what to run.
type Job struct {
	Command []string
	Ranks   int
	Grace   time.Duration // between a signal that ends the job and SIGKILL

	SimulatedNodes int  // how many nodes the ranks form on this machine, or 0
	KeepGoing      bool // a rank's failure ends the job only if the others cannot go on
}

// Run runs a job on this process's standard streams, and reports a failure there too. It returns nil on success.
func Run(job Job) *Failure {
	s := &supervisor{grace: job.Grace, keepGoing: job.KeepGoing, sinks: newSinks(1, job.Ranks)}
	signals := catchSignals()
	if err := s.start(job); err != nil {
		s.failure = &Failure{Status: 1, Message: fmt.Sprint("cannot start the agent: ", err)}
	} else {
		s.supervise(signals)
	}
	s.nodes.close()
	signal.Stop(signals)
	s.sinks.reportNotes()
	switch {
	case s.failure == nil && s.overdue:
		s.sinks.report(fmt.Sprintf("killed background processes that still ran %v after the last rank", leftoverGrace))
	case s.failure != nil && s.failure.Message != "":
		s.sinks.report(s.failure.Message)
	}
	if s.survived != nil && (s.failure == nil || !s.failure.isCtrlC()) {
		return s.survived
	}
	return s.failure
}

type supervisor struct {
	grace     time.Duration
	keepGoing bool
	nodes     nodes
	sinks     *sinks
	ranks     *ranks

	survived    *Failure // with keepGoing, that of the first rank to fail
	failure     *Failure // the one that ends the job; what ranks do after it is our doing
	ending      bool     // the agents have their deadline
	overdue     bool     // some process did not meet it
	interrupted time.Time
	giveUp      <-chan time.Time
}

func catchSignals() chan os.Signal {
	// Asking for SIGPIPE turns a closed reader into an error from Write.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	signals := make(chan os.Signal, 16)
	for _, s := range []os.Signal{
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT,
	} {
		if !signal.Ignored(s) { // as under nohup
			signal.Notify(signals, s)
		}
	}
	return signals
}

func (s *supervisor) start(job Job) error {
	id := fmt.Sprintf("%d-%s", os.Getpid(), strings.ToLower(rand.Text()[:8]))
	n, err := startNode(wire.Spec{
		Command: job.Command, Env: []string{jobenv.Job + "=" + id},
		Count: job.Ranks, Size: job.Ranks, MergeOutput: s.sinks.merged(), SimulatedNodes: job.SimulatedNodes,
	})
	if err != nil {
		return err
	}
	s.nodes = nodes{n}
	s.ranks = newRanks(job.Ranks, pmi.NewServer(id, []int{n.count}, s.nodes.reply))
	return nil
}

// supervise returns when the agents are gone and the output is written, or when the user will wait no longer.
func (s *supervisor) supervise(signals <-chan os.Signal) {
	frames, faults := make(chan wire.Frame), make(chan *Failure)
	go s.nodes.relay(s.sinks, frames, faults)
	var askAgain <-chan time.Time
	for {
		select {
		case f, ok := <-frames:
			if !ok {
				return
			}
			if f.Kind == wire.Overdue {
				s.overdue = true
			} else {
				s.ranks.observe(f, time.Now())
			}
		case failure := <-faults:
			s.fail(failure)
		case received := <-signals:
			if number, ok := received.(syscall.Signal); ok {
				s.pass(number)
			}
		case <-askAgain:
		case <-s.giveUp:
			return
		}
		if s.ending {
			continue
		}
		switch failure, again := s.verdict(time.Now()); {
		case failure != nil:
			s.fail(failure)
		case !again.IsZero():
			askAgain = time.After(time.Until(again))
		case s.ranks.running == 0:
			s.end(leftoverGrace)
		}
	}
}

// verdict returns the failure that ends the job, or else the time to ask again, if any.
// With keepGoing it tells of the failures that the job survives: the cause first, and from then on each as it comes.
func (s *supervisor) verdict(now time.Time) (*Failure, time.Time) {
	if s.survived == nil {
		first, again := s.ranks.verdict(now)
		if first == nil || !s.keepGoing {
			return first, again
		}
		s.survived = first
		s.ranks.blame(first)
	}
	for _, failure := range s.ranks.takeNews() {
		if failure != s.ranks.fatal {
			s.sinks.note(failure.Message)
		}
	}
	return s.ranks.fatal, time.Time{}
}

func (s *supervisor) fail(failure *Failure) {
	if s.failure == nil {
		s.failure = failure
		s.end(min(s.grace, failureGrace), unix.SIGTERM, unix.SIGCONT)
	}
}

// end tells the agents to send signals, and to kill what is left after grace.
func (s *supervisor) end(grace time.Duration, signals ...syscall.Signal) {
	s.ending = true
	s.nodes.broadcast(wire.Deadline, int(grace.Milliseconds())) // first, so that no rank starts after the signal
	for _, number := range signals {
		s.nodes.broadcast(wire.Signal, int(number))
	}
}

// pass passes on a signal that was sent to launch.
func (s *supervisor) pass(number syscall.Signal) {
	switch {
	case number == unix.SIGTSTP:
		s.nodes.broadcast(wire.Signal, int(unix.SIGSTOP))
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	case number == unix.SIGCONT, number == unix.SIGUSR1, number == unix.SIGUSR2:
		s.nodes.broadcast(wire.Signal, int(number))
	case s.interrupted.IsZero():
		s.interrupted, s.giveUp = time.Now(), time.After(s.grace+outputGrace)
		if s.failure == nil {
			s.failure = signalFailure(number)
			s.end(s.grace, number, unix.SIGCONT)
		}
	case number == unix.SIGINT && time.Since(s.interrupted) > repeatAfter:
		s.end(0)
		s.giveUp = time.After(outputGrace)
	}
}

func (f *Failure) isCtrlC() bool { return f.Signal == unix.SIGINT && f.Message == "" }

// Exit ends this process with the failure's status.
func (f *Failure) Exit() {
	// A shell leaves its loop or script after Ctrl-C only if the command died of the signal.
	if f.isCtrlC() {
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second)
	}
	os.Exit(f.Status)
}
