// Package gclimit keeps the runtime's soft memory limit at the live heap plus this process's share of what its cgroup
// has left. Go's collector sees neither shared memory nor other processes, and lets a heap grow to twice what is live.
//
// It does nothing if no cgroup sets a limit, if GOMEMLIMIT is set, or while the program has a limit of its own.
package gclimit

import (
	"math"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/headroom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// The cgroup is read at the shortest interval while its headroom moves, and ever more rarely while it does not.
const (
	shortestInterval = 10 * time.Millisecond
	longestInterval  = 250 * time.Millisecond
)

// Start begins to keep the limit, for the rest of the process's life. It may be called again.
// The first reading comes after one interval, so that finding the cgroup does not delay the start of a job.
func Start() { time.AfterFunc(shortestInterval, func() { processLimiter() }) }

// Taken is Start for a process whose node has just taken some shared memory. If that is much, it first sets
// the limit anew, since the heap could outgrow the new headroom before the next reading.
func Taken(bytes int) {
	if l := processLimiter(); l != nil && bytes >= size.MiB {
		l.step()
	}
}

// processLimiter returns the one limiter, which it starts, or nil if this process needs none.
var processLimiter = sync.OnceValue(func() *limiter {
	if os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	limits := headroom.Own()
	if _, limited := limits.InCgroups(); !limited {
		return nil
	}
	l := &limiter{limits: limits, limit: math.MaxInt64, interval: shortestInterval}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(0, l.step)
	afterEachCollection(func() { go l.stepIfHeapChanged() })
	return l
})

// limiter runs from a timer, and leaves no goroutine for a leak check to find.
type limiter struct {
	limits headroom.Limits

	mu         sync.Mutex
	timer      *time.Timer
	interval   time.Duration
	limit      int64        // as it was last set here; any other value is the program's
	last       runtimeState // at the last update
	available  int64        // likewise
	share      int64        // likewise
	growth     growth
	processes  int // in the cgroup
	recountAt  time.Time
	collecting bool // a collection that was forced here is under way
}

// step updates the limit, and sets the timer for the next step.
func (l *limiter) step() {
	l.mu.Lock()
	start := time.Now()
	moved, idleOverLimit := l.update()
	l.interval = min(2*l.interval, longestInterval)
	if moved {
		// On a slow or crowded machine the readings must not take the collector's time.
		l.interval = min(max(shortestInterval, 8*time.Since(start)), longestInterval)
	}
	l.timer.Reset(l.interval)
	collect := idleOverLimit && !l.collecting
	l.collecting = l.collecting || collect
	l.mu.Unlock()
	if collect {
		go l.collect()
	}
}

func (l *limiter) collect() {
	debug.FreeOSMemory()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collecting = false
}

// stepIfHeapChanged spares the cgroup's files the many collections of a heap that keeps its size.
func (l *limiter) stepIfHeapChanged() {
	now := readRuntime()
	l.mu.Lock()
	changed := now.limit == l.limit && (l.growth.pending() || differ(now.needed, l.last.needed, l.share/4))
	l.mu.Unlock()
	if changed {
		l.step()
	}
}

// update sets the limit from new readings, and leaves it if one fails. It reports whether the headroom has moved,
// and whether the process is over its limit and does not collect, as when it waits while another rank grows.
// It needs l.mu.
func (l *limiter) update() (moved, idleOverLimit bool) {
	now := readRuntime()
	if now.limit != l.limit {
		return false, false
	}
	c, group, ok := l.readCharges()
	if !ok {
		return false, false
	}
	// While memory is being taken, expect as much again, and count what the heap has gained but may not have touched.
	expected := c
	taking := max(l.available-c.available, 0) + max(now.needed-l.last.needed, 0)
	expected.available = max(c.available-taking, 0)
	l.share = share(now.heap, expected, func() int { return l.countProcesses(group) })
	now.needed = l.growth.confirmed(now, l.share > leastShare(now.heap))
	// Setting the limit stops the world, so a small change is not worth it.
	if limit := now.needed + l.share; differ(limit, l.limit, l.share/16) {
		l.setLimit(limit)
	}
	moved = differ(expected.available, l.available, max(c.available/16, size.MiB))
	idleOverLimit = now.cycles == l.last.cycles && min(now.garbage, c.own) > l.share+l.share/4
	l.last, l.available = now, c.available
	return moved, idleOverLimit
}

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
	self, err := procfs.Self()
	if err != nil {
		return charges{}, room.Group, false
	}
	status, err := self.NewStatus()
	// The program's code counts as reclaimable cache, but the job would all but stop without it.
	const maxCode = 32 * size.MiB // the rest of the mapped files is taken for data
	available := max(room.Available-min(int64(status.RssFile), maxCode), 0)
	return charges{available: available, private: usage.Anonymous, own: int64(status.RssAnon)}, room.Group, err == nil
}

// countProcesses spends at most a thousandth of the time on counting, which reads every cgroup below group.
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
