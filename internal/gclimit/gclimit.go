// Package gclimit keeps Go's soft memory limit (see [debug.SetMemoryLimit]) at the live heap plus this process's share
// of the memory that its cgroup has left. Without it a job could be killed for garbage: the garbage collector sees
// neither shared memory nor other processes, and lets a heap grow to twice its live size.
//
// The package does nothing if no cgroup sets a limit, if GOMEMLIMIT is set, or while the program has set its own limit.
package gclimit

import (
	"math"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// The cgroup is read at minInterval while its headroom changes. Otherwise the interval doubles, up to maxInterval.
const (
	minInterval = 10 * time.Millisecond
	maxInterval = 250 * time.Millisecond
)

// Start begins to adjust the limit, until the process exits. Further calls have no effect. The first reading comes
// after one interval, so that finding the cgroup does not delay the start of a job.
func Start() { time.AfterFunc(minInterval, func() { processLimiter() }) }

// Taken is like Start, for a process whose node has just allocated the given amount of shared memory. If that is at
// least 1 MiB, Taken updates the limit at once, since the heap could outgrow the smaller headroom before the next
// reading.
func Taken(bytes int) {
	if l := processLimiter(); l != nil && bytes >= size.MiB {
		l.step()
	}
}

// processLimiter returns the process's only limiter, which the first call starts. It returns nil if none is needed.
var processLimiter = sync.OnceValue(func() *limiter {
	if os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	limits := headroom.Own()
	if _, limited := limits.InCgroups(); !limited {
		return nil
	}
	l := &limiter{limits: limits, limit: math.MaxInt64, interval: minInterval}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(0, l.step)
	afterEachCollection(func() { go l.stepIfHeapChanged() })
	return l
})

// limiter adjusts the soft memory limit. It runs from a timer, so that a program's leak check finds no goroutine.
type limiter struct {
	limits     headroom.Limits
	collecting atomic.Bool // a collection that was forced here is under way

	// mu guards the fields below.
	mu        sync.Mutex
	timer     *time.Timer
	interval  time.Duration
	limit     int64        // the limit as last set here; any other value was set by the program
	last      runtimeState // at the last update
	available int64        // the cgroup's headroom at the last update
	share     int64        // the garbage allowed at the last update
	growth    growth
	processes int // the number of processes in the cgroup
	recountAt time.Time
}

// step updates the limit, and sets the timer for the next step. The caller must not hold l.mu.
func (l *limiter) step() {
	l.mu.Lock()
	defer l.mu.Unlock()
	start := time.Now()
	moved, idleOverLimit := l.update()
	l.interval = min(2*l.interval, maxInterval)
	if moved {
		// On a slow or oversubscribed machine, the readings must not take CPU time from the garbage collector.
		l.interval = min(max(minInterval, 8*time.Since(start)), maxInterval)
	}
	l.timer.Reset(l.interval)
	if idleOverLimit && l.collecting.CompareAndSwap(false, true) {
		go l.collect()
	}
}

// collect forces a garbage collection, and returns the freed memory to the kernel.
func (l *limiter) collect() {
	debug.FreeOSMemory()
	l.collecting.Store(false)
}

// stepIfHeapChanged runs after each garbage collection. It calls step only if the live heap has changed, so that a heap
// of steady size that is collected often does not cause many readings of the cgroup.
func (l *limiter) stepIfHeapChanged() {
	now := readRuntime()
	l.mu.Lock()
	changed := now.limit == l.limit && (l.growth.pending() || differ(now.needed, l.last.needed, l.share/4))
	l.mu.Unlock()
	if changed {
		l.step()
	}
}

// update sets the limit from new readings. If a reading fails, the limit stays as it is. moved says that the headroom
// has changed. idleOverLimit says that the process holds too much garbage and is not collecting it, as happens when it
// waits while another rank grows. The caller holds l.mu.
func (l *limiter) update() (moved, idleOverLimit bool) {
	now := readRuntime()
	if now.limit != l.limit {
		return false, false
	}
	c, group, ok := l.readCharges()
	if !ok {
		return false, false
	}
	// While memory is being allocated, expect as much again before the next reading. Also count what the heap has
	// gained, since the cgroup is not charged for pages that have not been touched yet.
	expected := c
	taking := max(l.available-c.available, 0) + max(now.needed-l.last.needed, 0)
	expected.available = max(c.available-taking, 0)
	l.share = share(now.heap, expected, func() int { return l.countProcesses(group) })
	now.needed = l.growth.confirmed(now, l.share > floorShare(now.heap))
	// Setting the limit stops the world, so a small change is not worth it.
	if limit := now.needed + l.share; differ(limit, l.limit, l.share/16) {
		l.setLimit(limit)
	}
	moved = differ(expected.available, l.available, max(c.available/16, size.MiB))
	idleOverLimit = now.cycles == l.last.cycles && min(now.garbage, c.own) > l.share+l.share/4
	l.last, l.available = now, c.available
	return moved, idleOverLimit
}

// setLimit sets the runtime's limit, unless the program has set its own. The caller holds l.mu.
func (l *limiter) setLimit(limit int64) {
	previous := debug.SetMemoryLimit(limit)
	if previous != l.limit { // the program has just set its own
		debug.SetMemoryLimit(previous)
		return
	}
	l.limit = limit
}

// readCharges reads the cgroup with the least room.
func (l *limiter) readCharges() (charges, cgroup.Group, bool) {
	room, limited := l.limits.InCgroups()
	if !limited {
		return charges{}, room.Group, false
	}
	usage, err := room.Group.Usage()
	if err != nil {
		return charges{}, room.Group, false
	}
	buffer := make(procfile.Buffer, 4*size.KiB)
	status, err := buffer.ReadStatus("/proc/self")
	// The program's code counts as reclaimable cache, but the job would thrash without it, so it is not headroom.
	const maxCode = 32 * size.MiB // the rest of the mapped files is taken for data
	available := max(room.Available-min(status.Files, maxCode), 0)
	return charges{available: available, private: usage.Anonymous, own: status.Anonymous}, room.Group, err == nil
}

// countProcesses returns the number of processes in and below group. Counting reads every cgroup below group, so the
// result is cached for a thousand times as long as the count took, up to a minute. The caller holds l.mu.
func (l *limiter) countProcesses(group cgroup.Group) int {
	if start := time.Now(); start.After(l.recountAt) {
		l.processes = 0
		for _, below := range group.Subtree() {
			l.processes += len(below.PIDs())
		}
		l.recountAt = start.Add(min(1000*time.Since(start), time.Minute))
	}
	return l.processes
}

func differ(a, b, byMoreThan int64) bool { return max(a, b)-min(a, b) > byMoreThan }
