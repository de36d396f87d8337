// Package progress is the progress engine: it moves frames between the links and the match machine, and lets callers wait.
//
// Frames move only under the engine's one lock, and Engine.progress polls for them. A caller that waits runs progress (wait.go).
// A background goroutine runs it the rest of the time (background.go), so that transfers go on while the program computes.
// The states in state.go say which of the two is responsible at any moment. Either also runs the handlers of active
// messages (task.go). A Queue runs the functions of generalized requests (queue.go).
package progress

import (
	"slices"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/biased"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// Config is what an engine drives. The engine's lock guards all of it.
type Config struct {
	Machine *match.Machine
	Links   *link.Set
	// Node is the local link of Links, which the engine polls by a direct call.
	Node     *shmlink.Node
	Detector *failure.Detector
	// Housekeeping is called a few times a second, with the lock held.
	Housekeeping func()

	// RanksPerCPU is how many of the job's ranks share a CPU of this machine, rounded up.
	RanksPerCPU int
	// InProcess says that other ranks are goroutines of this process, which run only when this one lets them.
	InProcess bool
	// MoveThreads allows a waiting thread to move to another CPU. See cpu.Yielder.
	MoveThreads bool
}

// Engine is the progress engine of one rank.
// The caller of every method holds the lock, except for Lock, Start, Run, Close and HousekeepingInterval.
type Engine struct {
	Config
	networks   []link.Network // of Links
	alarm      *alarm
	background sync.WaitGroup // the background goroutine, and the workers of the queues

	// A caller that polls holds mu, and releases it when it sees that another goroutine waits for it.
	mu biased.Mutex

	shutDown         bool
	state            state
	nextHousekeeping time.Time // only the background goroutine writes it, so that one may read it without the lock

	polling  bool // a caller is in pollForAll
	sleepers int  // the sleeping callers and the channels from Done that wait for a link
	polled   bool // a caller has polled since the background goroutine last looked
	woke     bool // a sleeper has been woken and has yet to run

	taskQueue
	queues
	balancer

	lastMiss      time.Time // when YieldAfterMiss last returned, if there are networks
	missesInARow  int
	spareSleepers []*sleeper
	yielder       cpu.Yielder
	limit         backoff.AdaptiveLimit
	localPolls    uint // counts the polls, for localPollsPerNetworkPoll
	isends        uint // counts the Isends to other nodes since the last poll
	fastPaths     uint // counts the calls of PollNowAndThen
}

// maxRanksPerCPU bounds the factor by which an oversubscribed rank's timers are longer.
const maxRanksPerCPU = 32

// New returns an engine that has yet to be started.
func New(config Config) *Engine {
	config.RanksPerCPU = min(config.RanksPerCPU, maxRanksPerCPU)
	return &Engine{Config: config, yielder: cpu.Yielder{MayMove: config.MoveThreads}}
}

// Start starts the links. From then on peers may connect.
func (e *Engine) Start() error {
	e.networks = e.Links.Networks
	alarm, err := openAlarm(len(e.Links.All))
	if err != nil {
		return err
	}
	e.alarm = alarm
	for i, l := range e.Links.All {
		if err := l.Start(link.Host{Sink: e.Machine, Engine: e, Wakeup: link.Wakeup{Epoll: alarm.fd, Link: int32(i)}}); err != nil {
			return err
		}
	}
	return nil
}

// Lock takes the engine's lock.
func (e *Engine) Lock() { e.mu.Lock() }

// Unlock runs the scheduled tasks, writes the frames that the networks have gathered, and releases the lock.
func (e *Engine) Unlock() {
	if len(e.tasks) > 0 {
		e.runTasksOutsidePoll()
	}
	if len(e.networks) > 0 {
		e.flush()
	}
	e.mu.Unlock()
}

// maxUnbatchedIsends is how many Isends in a row go out at once. The few of a halo exchange are not delayed,
// while a long run of small messages shares system calls.
const maxUnbatchedIsends = 4

// UnlockAfterIsend is Unlock, but leaves the frames of a long run of Isends for the next call or the next tick.
func (e *Engine) UnlockAfterIsend() {
	if len(e.tasks) > 0 {
		e.runTasksOutsidePoll()
	}
	if len(e.networks) > 0 && !e.batchIsend() {
		e.flush()
	}
	e.mu.Unlock()
}

// UnlockBatching is Unlock, but leaves the frames for the next call or the next tick.
func (e *Engine) UnlockBatching() {
	if len(e.tasks) > 0 {
		e.runTasksOutsidePoll()
	}
	if e.hasGatheredFrames() {
		e.transition(workPending)
	}
	e.mu.Unlock()
}

func (e *Engine) hasGatheredFrames() bool {
	return slices.ContainsFunc(e.networks, link.Network.Buffered)
}

func (e *Engine) batchIsend() bool {
	if e.hasGatheredFrames() {
		e.isends++
	}
	if e.isends <= maxUnbatchedIsends {
		return false
	}
	e.transition(workPending)
	return true
}

func (e *Engine) flush() {
	for _, network := range e.networks {
		if needsPoll := network.Flush(); needsPoll {
			e.transition(workPending)
		}
	}
}

// goal is what a poll is for.
type goal struct {
	done  *uint64 // is not 0 once the caller has what it waits for
	local bool    // what the caller waits for comes from this node
}

// everything is the goal of a poll that serves no particular operation.
var everything = goal{done: new(uint64)}

// localPollsPerNetworkPoll keeps system calls from slowing a wait for a local peer.
const localPollsPerNetworkPoll = 32

// progress does all the work that needs no waiting, and reports whether there was any.
func (e *Engine) progress(g goal) (moved bool) {
	if e.shutDown {
		return false
	}
	if e.Machine.HasDeferredFetches() {
		e.Machine.FetchDeferred()
		moved = true
	}
	moved = e.Node.Poll(g.done) || moved
	if len(e.networks) > 0 {
		moved = e.pollNetworks(g) || moved
	}
	if e.Detector.Changed() {
		e.Detector.HandleChanges()
		moved = true
	}
	if len(e.tasks) > 0 {
		e.runTasks()
		moved = true
	}
	if e.Machine.HasBacklog() {
		moved = e.Machine.Advance() || moved
	}
	if len(e.networks) > 0 {
		e.flush()
	}
	return moved
}

func (e *Engine) pollNetworks(g goal) (moved bool) {
	e.isends = 0
	e.flush()
	e.localPolls++
	if g.local && e.localPolls%localPollsPerNetworkPoll != 0 && e.servingPolls == 0 {
		return false
	}
	e.servingPolls = max(e.servingPolls-1, 0)
	for _, network := range e.networks {
		moved = network.Poll(g.done) || moved
	}
	return moved
}

// PollOnce makes progress for a call that does not wait, and reports whether anything moved.
func (e *Engine) PollOnce() bool { return e.pollOnce(everything) }

func (e *Engine) pollOnce(g goal) bool {
	e.polled = true
	moved := e.progress(g)
	if moved && e.Machine.HasBacklog() && !e.polling {
		// Frames remain queued, but no link is full, so none will send a wake-up. A tick is needed.
		e.transition(workPending)
	}
	return moved
}

// PollSoon makes the background goroutine poll at its next tick, unless a caller does so before.
func (e *Engine) PollSoon() { e.transition(workPending) }

// fastPathsPerPoll keeps a rank's other traffic moving while it takes only fast paths.
const fastPathsPerPoll = 64

// expectedFrames is the goal of a poll that takes one frame from each peer, and further ones only for posted receives.
var expectedFrames = goal{done: new(uint64(1))}

// PollNowAndThen is for a call that reads or writes shared memory itself, and polls in one of fastPathsPerPoll calls.
// That poll leaves most messages in the links, since their receives can then take the fast path too. It takes them all if
// a receive for any source is posted, as that of an RMA server is.
func (e *Engine) PollNowAndThen() {
	e.fastPaths++
	switch {
	case e.fastPaths%fastPathsPerPoll != 0:
	case e.Machine.HasWildcards():
		e.pollOnce(everything)
	default:
		e.pollOnce(expectedFrames)
	}
}

// BeginFastPath calls PollNowAndThen, and reports whether the caller may read the rings itself. It may not while another caller polls.
func (e *Engine) BeginFastPath() bool {
	e.PollNowAndThen()
	return !e.shutDown && !e.polling
}

// NotePolled says that a fast path has received a message, so that senders need not wake the background goroutine.
func (e *Engine) NotePolled() { e.polled = true }

// IsShutDown reports whether Shutdown has been called.
func (e *Engine) IsShutDown() bool { return e.shutDown }

// Shutdown ends all traffic, and then all operations. The links end first, so that peers see this rank's end
// and not the withdrawal of each of its operations.
func (e *Engine) Shutdown() {
	e.shutDown = true
	for _, l := range e.Links.All {
		l.Shutdown()
	}
	e.Machine.Close()
}

// Close follows Shutdown. It waits for the queued calls and the goroutines of the engine and links, and frees their descriptors.
func (e *Engine) Close() {
	e.unfinished.Wait()
	if e.alarm != nil {
		e.alarm.close()
	}
	e.background.Wait()
	for _, l := range e.Links.All {
		l.Close()
	}
}
