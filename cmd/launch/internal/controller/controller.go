// Package controller is the process that the user starts. It talks to the agent of each node, serves PMI's key-value
// store and barrier, writes the job's output, and decides when the job ends and with what status.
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

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

const (
	// failureGrace is how long ranks get between SIGTERM and SIGKILL once the job has failed.
	failureGrace = 500 * time.Millisecond
	// lingerGrace is how long processes that outlive the last rank get to finish, such as a filter of its output.
	lingerGrace = time.Second
	// outputGrace is how long launch waits for a stalled reader after the ranks of an interrupted job are gone.
	outputGrace = time.Second
	// explainWaitAfter is the time after which launch says for which rank a failing job is waiting.
	explainWaitAfter = 3 * time.Second
	// repeatAfter is the least time between two SIGINTs that count as two Ctrl-Cs. One Ctrl-C can arrive twice, from
	// the terminal and from a parent that forwards it.
	repeatAfter = 200 * time.Millisecond
)

// Run runs a job on this process's standard streams, and reports a failure there too. It returns nil on success.
func Run(job Job) *Failure {
	sinks, err := newSinks(job)
	if err != nil {
		sinks.report("--output-dir: " + err.Error())
		return &Failure{Status: 1}
	}
	c := &controller{job: job, sinks: sinks, failures: make(chan *Failure)}
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // so that a closed reader makes Write return an error
	signals := agent.Catch(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGTSTP, unix.SIGCONT)
	if err := c.start(); err != nil {
		c.failure = &Failure{Status: 1, Message: fmt.Sprint("cannot start the agent: ", err)}
	} else {
		c.supervise(signals)
	}
	c.nodes.close()
	signal.Stop(signals)
	c.reportEnd()
	if c.firstFailure != nil && (c.failure == nil || !c.failure.isCtrlC() && !c.timedOut) {
		return c.firstFailure
	}
	return c.failure
}

// reportEnd prints launch's final messages. After an interrupt or the timeout, it waits at most outputGrace for a
// stalled reader.
func (c *controller) reportEnd() {
	var giveUp <-chan time.Time
	if c.exitDeadline != nil {
		giveUp = time.After(outputGrace)
	}
	reported := make(chan struct{})
	go func() {
		defer close(reported)
		c.sinks.flushMessages()
		switch {
		case c.failure == nil && c.deadlineExceeded:
			c.sinks.report(fmt.Sprintf("killed background processes that still ran %v after the last rank", lingerGrace))
		case c.failure != nil && c.failure.Message != "":
			c.sinks.report(c.describe(c.failure))
		}
	}()
	select {
	case <-reported:
	case <-giveUp:
	}
}

// controller is the state of a running job. Only the goroutine that calls Run changes it; other goroutines send frames
// and failures to that goroutine through channels.
type controller struct {
	job      Job
	failures chan *Failure // from other goroutines
	nodes    nodes
	sinks    *sinks
	ranks    *rankTable

	cancelConnects context.CancelFunc // stops connecting to the hosts that have not answered
	ready          int                // the number of agents that have sent Ready
	joining        joinWatch
	inspection     inspection

	firstFailure     *Failure // with KeepGoing, the failure of the first rank to fail
	failure          *Failure // the failure that ends the job; later failures are caused by launch's own signals
	ending           bool     // a Deadline or Linger frame has been sent
	deadlineExceeded bool     // an agent had to kill processes at that deadline
	timedOut         bool
	interrupted      time.Time        // when the first terminating signal arrived
	exitDeadline     <-chan time.Time // when launch exits even if agents or output are unfinished; nil for never
}

// describe returns the message for a failure. It names the rank's host unless the whole job runs on this machine.
func (c *controller) describe(f *Failure) string {
	if c.job.Plan.IsLocal() {
		return f.format("")
	}
	return f.format(c.nodes.forRank(f.rank).Host)
}

// start creates the nodes and the PMI server, and starts the agent of this machine if it has ranks.
func (c *controller) start() (err error) {
	id := fmt.Sprintf("%d-%s", os.Getpid(), strings.ToLower(rand.Text()[:8]))
	var counts []int
	for i, where := range c.job.Plan {
		spec := c.job.spec(id, i, c.sinks.merged)
		spec.Terminals = c.sinks.terminals
		n := newNode(where, spec)
		c.nodes = append(c.nodes, n)
		counts = append(counts, n.Count)
		if n.Route == place.Local {
			err = n.startLocal()
		}
	}
	server := pmi.NewServer(id, counts, c.nodes.reply)
	for _, app := range c.job.Apps[1:] {
		server.AddApp(app.First)
	}
	c.ranks = newRankTable(c.job.Plan.Size(), c.job.ExitTimeout, server)
	return err
}

// supervise is the controller's event loop. It returns when the agents are gone and the output is written, or at
// c.exitDeadline.
func (c *controller) supervise(signals <-chan os.Signal) {
	connecting, stop := context.WithCancel(context.Background())
	defer stop()
	c.cancelConnects = stop
	frames := make(chan wire.Frame)
	go c.nodes.relay(connecting, c.job.SSH, c.sinks, frames, c.failures)
	var askAgain, explainWait, timeout <-chan time.Time
	if c.job.Timeout > 0 {
		timeout = time.After(c.job.Timeout)
	}
	for {
		select {
		case f, ok := <-frames:
			if !ok {
				return
			}
			c.handleFrame(f)
		case failure := <-c.failures:
			c.handleFailure(failure)
		case <-timeout:
			c.timeOut()
		case <-c.inspection.deadline:
			c.endInspection()
		case <-c.joining.tick:
			c.checkJoining()
		case received := <-signals:
			if number, ok := received.(syscall.Signal); ok {
				c.forwardSignal(number)
			}
		case <-askAgain:
		case <-explainWait:
			c.explainWait()
		case <-c.exitDeadline:
			return
		}
		if c.ending {
			continue
		}
		c.watchJoining()
		switch failure, again := c.fatalFailure(time.Now()); {
		case failure != nil:
			c.fail(failure)
		case !again.IsZero():
			askAgain = time.After(time.Until(again))
			if explainWait == nil {
				explainWait = time.After(explainWaitAfter)
			}
		case c.ranks.running == 0:
			c.ending = true
			c.nodes.broadcast(wire.Linger, int(lingerGrace.Milliseconds()))
		}
	}
}

func (c *controller) handleFrame(f wire.Frame) {
	switch f.Kind {
	case wire.DeadlineExceeded:
		c.deadlineExceeded = true
	case wire.StatusPages:
		c.addStatusPages(f)
	case wire.Ready:
		c.ready++
		if c.ready == len(c.nodes) && !c.ending {
			c.begin()
		}
	default:
		c.ranks.handleFrame(f, time.Now())
	}
}

// begin starts the ranks. It is called once all agents are ready, so that a bad host or a missing program fails the job
// before any rank has done part of the work.
func (c *controller) begin() {
	c.nodes.broadcast(wire.Begin, 0)
	if first := c.nodes[0]; first.Route != place.Local {
		signal.Ignore(unix.SIGTTIN) // in the background, reading the terminal then fails instead of stopping launch
		go func() {
			if err := first.forwardInput(standardInput{}); err != nil {
				c.failures <- &Failure{Status: 1, Message: "the job's input is lost: " + err.Error()}
			}
		}()
	}
}

// handleFailure handles a failure of a host, or of the job's input or output. With KeepGoing, a job whose ranks have
// started survives the loss of a host.
func (c *controller) handleFailure(failure *Failure) {
	switch lost := failure.lostNode; {
	case lost != nil && c.job.KeepGoing && len(c.nodes) > 1 && c.ready == len(c.nodes) && !c.ending:
		c.ranks.failNode(failure, time.Now())
	case lost != nil && c.failure != nil && c.failure.ofRank && c.ranks.foundDeadOn(lost, c.failure.rank):
		c.failure = failure // the rank failed because it noticed the lost host before launch did
	default:
		c.fail(failure)
	}
}

// fatalFailure returns the failure that ends the job, or else the time at which to call it again, if any. With
// KeepGoing it also prints the failures that the job survives: first the root cause, and then each one as it happens.
func (c *controller) fatalFailure(now time.Time) (*Failure, time.Time) {
	if c.firstFailure == nil {
		first, again := c.ranks.rootCause(now)
		if first == nil || !c.job.KeepGoing {
			return first, again
		}
		c.firstFailure = first
		c.ranks.setRootCause(first)
	}
	for _, failure := range c.ranks.unreported {
		if failure != c.ranks.fatal {
			c.sinks.reportAsync(c.describe(failure))
		}
	}
	c.ranks.unreported = nil
	return c.ranks.fatal, time.Time{}
}

// explainWait says why a job that is failing has not ended yet.
func (c *controller) explainWait() {
	if !c.ending && c.firstFailure == nil {
		what := fmt.Sprintf("may be why the job is failing, and gets %v to exit (--exit-timeout)", c.job.ExitTimeout)
		c.sinks.reportAsync(c.describe(rankFailure(c.ranks.awaited, 1, what)))
	}
}

// fail ends the job with a failure, unless it has already failed.
func (c *controller) fail(failure *Failure) {
	if c.failure == nil {
		c.failure = failure
		c.end(min(c.job.Grace, failureGrace), unix.SIGTERM, unix.SIGCONT)
	}
}

// end tells the agents to send signals, and to kill what is left after grace.
func (c *controller) end(grace time.Duration, signals ...syscall.Signal) {
	c.ending = true
	c.cancelConnects()
	c.nodes.broadcast(wire.Deadline, int(grace.Milliseconds())) // first, so that no rank starts after the signal
	for _, number := range signals {
		c.nodes.broadcast(wire.Signal, int(number))
	}
}

// forwardSignal handles a signal that was sent to launch.
func (c *controller) forwardSignal(number syscall.Signal) {
	switch {
	case number == unix.SIGTSTP:
		c.nodes.broadcast(wire.Signal, int(unix.SIGSTOP))
		c.nodes.flush()
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
	case number == unix.SIGCONT, number == unix.SIGUSR1, number == unix.SIGUSR2:
		c.nodes.broadcast(wire.Signal, int(number))
	case c.interrupted.IsZero():
		c.interrupted = time.Now()
		c.exitDeadline = time.After(c.job.Grace + outputGrace)
		if c.failure == nil {
			c.failure = signalFailure(number)
			c.end(c.job.Grace, number, unix.SIGCONT)
		}
	case number == unix.SIGINT && time.Since(c.interrupted) > repeatAfter:
		c.end(0)
		c.exitDeadline = time.After(outputGrace)
	}
}
