// Package controller is the process that the user starts. It speaks to the agent of each node, serves PMI's store and
// barrier, writes the job's output, and decides when the job ends and with what status.
package controller

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

const (
	// failureGrace is how long ranks get between SIGTERM and SIGKILL once the job has failed.
	failureGrace = 500 * time.Millisecond
	// leftoverGrace is how long processes that outlive the last rank get to finish, such as a filter of its output.
	leftoverGrace = time.Second
	// outputGrace is how long a stalled reader can keep launch alive after the ranks of an interrupted job are gone.
	outputGrace = time.Second
	// waitNotice is when the user hears for which rank a failing job is waiting.
	waitNotice = 3 * time.Second
	// repeatAfter tells a second Ctrl-C from one that arrives twice, from the terminal and from a parent.
	repeatAfter = 200 * time.Millisecond
)

// Run runs a job on this process's standard streams, and reports a failure there too. It returns nil on success.
func Run(job Job) *Failure {
	sinks, err := newSinks(job)
	if err != nil {
		sinks.report("--output-dir: " + err.Error())
		return &Failure{Status: 1}
	}
	s := &supervisor{job: job, sinks: sinks, faults: make(chan *Failure)}
	signals := catchSignals()
	if err := s.start(); err != nil {
		s.failure = &Failure{Status: 1, Message: fmt.Sprint("cannot start the agent: ", err)}
	} else {
		s.supervise(signals)
	}
	s.nodes.close()
	signal.Stop(signals)
	s.reportEnd()
	if s.survived != nil && (s.failure == nil || !s.failure.isCtrlC() && !s.timedOut) {
		return s.survived
	}
	return s.failure
}

// reportEnd prints launch's last words. After an interrupt or the timeout, a stalled reader does not hold it for long.
func (s *supervisor) reportEnd() {
	var giveUp <-chan time.Time
	if s.giveUp != nil {
		giveUp = time.After(outputGrace)
	}
	reported := make(chan struct{})
	go func() {
		defer close(reported)
		s.sinks.reportNotes()
		switch {
		case s.failure == nil && s.overdue:
			s.sinks.report(fmt.Sprintf("killed background processes that still ran %v after the last rank", leftoverGrace))
		case s.failure != nil && s.failure.Message != "":
			s.sinks.report(s.describe(s.failure))
		}
	}()
	select {
	case <-reported:
	case <-giveUp:
	}
}

type supervisor struct {
	job    Job
	faults chan *Failure // from other goroutines
	nodes  nodes
	sinks  *sinks
	ranks  *ranks

	stopReaching context.CancelFunc // gives up the hosts that have not answered
	ready        int                // agents that wait for Begin, or have had it
	joining      joinWatch
	inspection   inspection

	survived    *Failure // with KeepGoing, that of the first rank to fail
	failure     *Failure // the one that ends the job; what ranks do after it is our doing
	ending      bool     // the agents have their deadline
	overdue     bool     // some process did not meet it
	timedOut    bool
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

// describe words a failure. In a job that is not all on this machine, it says where a rank ran.
func (s *supervisor) describe(f *Failure) string {
	if s.job.Plan.IsLocal() {
		return f.sentence("")
	}
	return f.sentence(s.nodes.of(f.rank).Host)
}

// start makes the nodes, and starts the agent of this machine if it has ranks.
func (s *supervisor) start() (err error) {
	id := fmt.Sprintf("%d-%s", os.Getpid(), strings.ToLower(rand.Text()[:8]))
	var counts []int
	for i, where := range s.job.Plan {
		spec := s.job.spec(id, i, s.sinks.merged)
		spec.Terminals = s.sinks.terminals
		n := newNode(where, spec)
		s.nodes, counts = append(s.nodes, n), append(counts, n.Count)
		if n.Route == place.Local {
			err = n.startHere()
		}
	}
	server := pmi.NewServer(id, counts, s.nodes.reply)
	for _, app := range s.job.Apps[1:] {
		server.AddApp(app.First)
	}
	s.ranks = newRanks(s.job.Plan.Size(), s.job.ExitTimeout, server)
	return err
}

// supervise returns when the agents are gone and the output is written, or when the user will wait no longer.
func (s *supervisor) supervise(signals <-chan os.Signal) {
	reaching, stop := context.WithCancel(context.Background())
	defer stop()
	s.stopReaching = stop
	frames := make(chan wire.Frame)
	go s.nodes.relay(reaching, s.job.SSH, s.sinks, frames, s.faults)
	var askAgain, explainWait, timeout <-chan time.Time
	if s.job.Timeout > 0 {
		timeout = time.After(s.job.Timeout)
	}
	for {
		select {
		case f, ok := <-frames:
			if !ok {
				return
			}
			s.observe(f)
		case failure := <-s.faults:
			s.fault(failure)
		case <-timeout:
			s.timeOut()
		case <-s.inspection.over:
			s.endInspection()
		case <-s.joining.tick:
			s.checkJoining()
		case received := <-signals:
			if number, ok := received.(syscall.Signal); ok {
				s.pass(number)
			}
		case <-askAgain:
		case <-explainWait:
			s.explainWait()
		case <-s.giveUp:
			return
		}
		if s.ending {
			continue
		}
		s.watchJoining()
		switch failure, again := s.verdict(time.Now()); {
		case failure != nil:
			s.fail(failure)
		case !again.IsZero():
			askAgain = time.After(time.Until(again))
			if explainWait == nil {
				explainWait = time.After(waitNotice)
			}
		case s.ranks.running == 0:
			s.ending = true
			s.nodes.broadcast(wire.Linger, int(leftoverGrace.Milliseconds()))
		}
	}
}

func (s *supervisor) observe(f wire.Frame) {
	switch f.Kind {
	case wire.Overdue:
		s.overdue = true
	case wire.Pages:
		s.takePages(f)
	case wire.Ready:
		if s.ready++; s.ready == len(s.nodes) && !s.ending {
			s.begin()
		}
	default:
		s.ranks.observe(f, time.Now())
	}
}

// begin starts the ranks. None starts before all can, so a bad host or a missing program leaves no work half done.
func (s *supervisor) begin() {
	s.nodes.broadcast(wire.Begin, 0)
	if first := s.nodes[0]; first.Route != place.Local {
		go func() {
			if err := first.feed(newStandardInput()); err != nil {
				s.faults <- &Failure{Status: 1, Message: "the job's input is lost: " + err.Error()}
			}
		}()
	}
}

// fault handles a failure that is no rank's own. With KeepGoing, a job that has begun outlives a host.
func (s *supervisor) fault(failure *Failure) {
	switch lost := failure.lost; {
	case lost != nil && s.job.KeepGoing && len(s.nodes) > 1 && s.ready == len(s.nodes) && !s.ending:
		s.ranks.lose(failure, time.Now())
	case lost != nil && s.failure != nil && s.failure.ofRank && s.ranks.foundDeadOn(lost, s.failure.rank):
		s.failure = failure // the ranks gave the host up before launch did
	default:
		s.fail(failure)
	}
}

// verdict returns the failure that ends the job, or else the time to ask again, if any.
// With KeepGoing it tells of the failures that the job survives: the cause first, and from then on each as it comes.
func (s *supervisor) verdict(now time.Time) (*Failure, time.Time) {
	if s.survived == nil {
		first, again := s.ranks.verdict(now)
		if first == nil || !s.job.KeepGoing {
			return first, again
		}
		s.survived = first
		s.ranks.blame(first)
	}
	for _, failure := range s.ranks.takeNews() {
		if failure != s.ranks.fatal {
			s.sinks.note(s.describe(failure))
		}
	}
	return s.ranks.fatal, time.Time{}
}

// explainWait says why a job that is failing has not ended yet.
func (s *supervisor) explainWait() {
	if !s.ending && s.survived == nil {
		what := fmt.Sprintf("may be why the job is failing, and gets %v to exit (--exit-timeout)", s.job.ExitTimeout)
		s.sinks.note(s.describe(rankFailure(s.ranks.awaited, 1, what)))
	}
}

func (s *supervisor) fail(failure *Failure) {
	if s.failure == nil {
		s.failure = failure
		s.end(min(s.job.Grace, failureGrace), unix.SIGTERM, unix.SIGCONT)
	}
}

// end tells the agents to send signals, and to kill what is left after grace.
func (s *supervisor) end(grace time.Duration, signals ...syscall.Signal) {
	s.ending = true
	s.stopReaching()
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
		s.nodes.flush()
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	case number == unix.SIGCONT, number == unix.SIGUSR1, number == unix.SIGUSR2:
		s.nodes.broadcast(wire.Signal, int(number))
	case s.interrupted.IsZero():
		s.interrupted, s.giveUp = time.Now(), time.After(s.job.Grace+outputGrace)
		if s.failure == nil {
			s.failure = signalFailure(number)
			s.end(s.job.Grace, number, unix.SIGCONT)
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
