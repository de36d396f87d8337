// Package cpu lets a rank that polls share CPUs with other processes, and moves cache lines between CPUs quickly.
package cpu

import (
	"bytes"
	"math/bits"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Yielder calls sched_yield, and finds out from those calls whether its thread shares a CPU with another.
//
// Two ranks that keep yielding to each other can stay on one CPU for milliseconds while another CPU idles,
// because the kernel is slow to migrate a thread that has just run. A Yielder can move its thread in that case.
// A Yielder is for one goroutine at a time.
type Yielder struct {
	// MayMove allows the Yielder to move the calling thread to another CPU of its affinity mask.
	MayMove bool

	yields   uint
	cpu      int
	history  uint8 // a bit for each of the last sampled yields, which is set if that yield let another thread run
	nextMove time.Time
	interval time.Duration // between moves; it doubles while moving does not help
}

const (
	// Sampling a yield takes three more system calls. It is rarer on a shared CPU, where each of them delays the other ranks.
	yieldsPerSample       = 4
	yieldsPerSharedSample = 16

	minMoveInterval = 200 * time.Microsecond
	maxMoveInterval = 50 * time.Millisecond
)

// Yield lets any other thread that is ready on this CPU run.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Yield is the package's Yield. Now and then it also moves a thread that shares its CPU while another CPU is idle.
func (y *Yielder) Yield() {
	y.yields++
	if y.yields%yieldsPerSample != 0 || y.SharesCPU() && y.yields%yieldsPerSharedSample != 0 {
		Yield()
		return
	}
	before := involuntarySwitches()
	Yield()
	y.cpu = current()
	y.history <<= 1
	if involuntarySwitches() == before {
		return
	}
	y.history |= 1
	if !y.SharesCPU() {
		y.interval = 0
	} else if now := time.Now(); now.After(y.nextMove) {
		y.interval = min(max(2*y.interval, minMoveInterval), maxMoveInterval)
		y.nextMove = now.Add(y.interval)
		if y.move(runtime.NumCPU(), withoutCurrent) {
			y.history = 0
		}
	}
}

// MoveToEmptiest moves the thread to the allowed CPU with the fewest ranks, if that has at least two fewer than the thread's
// own. It reports whether it did. A CPU beyond the end of ranksOn has none. For maxRunning, see move.
func (y *Yielder) MoveToEmptiest(ranksOn []int, maxRunning int) bool {
	return y.move(maxRunning, func(allowed unix.CPUSet) unix.CPUSet { return emptiest(allowed, ranksOn, y.cpu) })
}

// emptiest returns the set of the allowed CPUs with the fewest ranks, of those that have at least two fewer than own.
func emptiest(allowed unix.CPUSet, ranksOn []int, own int) (chosen unix.CPUSet) {
	fewest := ranksOn[own] - 2
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		ranks := 0
		if cpu < len(ranksOn) {
			ranks = ranksOn[cpu]
		}
		if ranks < fewest {
			fewest = ranks
			chosen.Zero()
		}
		if ranks == fewest {
			chosen.Set(cpu)
		}
	}
	return chosen
}

func withoutCurrent(allowed unix.CPUSet) unix.CPUSet {
	allowed.Clear(current())
	return allowed
}

// move moves the thread to one of the CPUs that choose picks from its affinity mask, and reports whether it did. The thread
// stays if more than maxRunning of the machine's threads are running, since it might then have to wait behind a thread that
// never yields.
func (y *Yielder) move(maxRunning int, choose func(allowed unix.CPUSet) unix.CPUSet) bool {
	if !y.MayMove {
		return false
	}
	if running := threadsRunning(); running == 0 || running > maxRunning {
		return false
	}
	moved := migrate(choose)
	y.Locate()
	return moved
}

// Locate returns the CPU that the thread is on, and makes that the result of CPU.
func (y *Yielder) Locate() int {
	y.cpu = current()
	return y.cpu
}

// SharesCPU reports whether recent yields have found another thread waiting for the CPU.
func (y *Yielder) SharesCPU() bool { return bits.OnesCount8(y.history&0b1111) >= 2 }

// CPU returns the CPU that the thread was on at its last sampled yield.
func (y *Yielder) CPU() int { return y.cpu }

// involuntarySwitches counts the times that the thread has had to give its CPU to another.
func involuntarySwitches() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // it fails only for bad arguments
	return usage.Nivcsw
}

// threadsRunning returns how many of the machine's threads are running or ready to run, or 0 if /proc does not say.
func threadsRunning() int {
	fd, ok := openLoadAverage()
	if !ok {
		return 0
	}
	defer unix.Close(fd)
	var text [128]byte // such as "0.20 0.18 0.12 1/80 11206"
	n, _ := unix.Read(fd, text[:])
	before, _, _ := bytes.Cut(text[:max(n, 0)], []byte("/"))
	running, _ := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	return running
}

// migrate makes the kernel move the thread: it narrows the affinity mask to the chosen CPUs, and then restores the mask.
func migrate(choose func(allowed unix.CPUSet) unix.CPUSet) bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return false
	}
	chosen := choose(allowed)
	if chosen.Count() == 0 || unix.SchedSetaffinity(0, &chosen) != nil {
		return false
	}
	_ = unix.SchedSetaffinity(0, &allowed) // the kernel has just accepted a subset of this mask
	return true
}
