package progress

import (
	"runtime"
	"time"
)

// With more ranks than CPUs, the fullest CPU sets the pace of a job. The kernel is slow to migrate threads that keep
// yielding, since they always look busy, and their caches warm. So the ranks of a node spread themselves.

// The time between two checks doubles with each move, so that a rank does not fight the kernel for long.
const (
	minBalanceInterval = time.Millisecond
	maxBalanceInterval = 64 * time.Millisecond
)

// yieldsPerClockReading keeps the clock from slowing ranks that yield after every message.
const yieldsPerClockReading = 8

// activeFor is how long after a yield a rank counts as active. One that sleeps, computes for long or has ended does not.
const activeFor = 20 * time.Millisecond

// balancer is the engine's state for balance.
type balancer struct {
	yields          uint
	lastBalance     time.Time
	balanceInterval time.Duration
	ranksOnCPU      []int // kept so that a check does not allocate
}

// balance follows a yield. Now and then it checks how the ranks are spread.
func (e *Engine) balance() {
	if e.RanksPerCPU == 1 || e.InProcess || !e.MoveThreads || e.shutDown {
		return
	}
	e.yields++
	if e.yields%yieldsPerClockReading != 0 {
		return
	}
	now := time.Now()
	e.Node.NoteYield(now)
	if now.Sub(e.lastBalance) >= e.balanceInterval {
		e.lastBalance = now
		e.moveIfCrowded(now)
	}
}

// moveIfCrowded moves this rank if it is the highest on a CPU that has more than its share of the active ranks.
func (e *Engine) moveIfCrowded(now time.Time) {
	own := e.yielder.Locate()
	e.publishCPU()
	clear(e.ranksOnCPU)
	active, highest := 0, false
	for cpu, isSelf := range e.Node.YieldingCPUs(now.Add(-activeFor)) {
		if cpu >= len(e.ranksOnCPU) {
			e.ranksOnCPU = append(e.ranksOnCPU, make([]int, cpu+1-len(e.ranksOnCPU))...)
		}
		e.ranksOnCPU[cpu]++
		active++
		if cpu == own {
			highest = isSelf
		}
	}
	// While a rank runs that is not active, no CPU is known to be emptier.
	if highest && (e.ranksOnCPU[own]-1)*runtime.NumCPU() >= active && e.yielder.MoveToEmptiest(e.ranksOnCPU, active) {
		e.publishCPU()
		e.balanceInterval = min(2*e.balanceInterval, maxBalanceInterval)
	} else {
		e.balanceInterval = max(e.balanceInterval/2, minBalanceInterval)
	}
}
