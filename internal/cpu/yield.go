// Package cpu lets a polling rank share processors with others.
package cpu

import (
	"bytes"
	"math/bits"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Crowd is the number of ranks to a processor past which they mostly sleep, as their yields would keep out those with work.
const Crowd = 8

// Yielder offers the processor to other processes. Two ranks that keep yielding to each other can stay on one
// processor for milliseconds while another idles, because the kernel is loath to move a thread that has just run.
// A Yielder notices that, and moves its thread. It is for one goroutine at a time.
type Yielder struct {
	yields  uint
	where   int
	history uint8 // a bit for each of the last looks, set if its yield let another thread run
	next    time.Time
	pause   time.Duration
}

const (
	// Looks are rarer while the processor is shared, when every system call delays the others.
	yieldsPerLook       = 4
	yieldsPerSharedLook = 16

	shortestPause = 200 * time.Microsecond
	longestPause  = 50 * time.Millisecond
)

// Yield lets any other thread that is ready on this processor run.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Yield is the package's Yield, and now and then a move to an idle processor.
func (y *Yielder) Yield() {
	if y.yields++; y.yields%yieldsPerLook != 0 || y.Shared() && y.yields%yieldsPerSharedLook != 0 {
		Yield()
		return
	}
	before := switches()
	Yield()
	y.where = current()
	if y.history <<= 1; switches() == before {
		return
	}
	if y.history |= 1; !y.Shared() {
		y.pause = 0
	} else if now := time.Now(); now.After(y.next) {
		y.pause = min(max(2*y.pause, shortestPause), longestPause)
		y.next = now.Add(y.pause)
		if y.Leave(runtime.NumCPU()) {
			y.history = 0
		}
	}
}

// Leave moves the thread to another processor, and reports whether it tried. It stays if more than so many of the machine's
// threads are running, since it might then wait behind one that never yields.
func (y *Yielder) Leave(threads int) bool {
	if running := threadsRunning(); running == 0 || running > threads {
		return false
	}
	moveElsewhere()
	y.where = current()
	return true
}

// Shared reports whether recent yields found another thread waiting for the processor.
func (y *Yielder) Shared() bool { return bits.OnesCount8(y.history&0b1111) >= 2 }

// Processor returns the one that the thread was on, a few yields ago.
func (y *Yielder) Processor() int { return y.where }

// switches counts the times that the thread had to give way to another.
func switches() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // it fails only for bad arguments
	return usage.Nivcsw
}

// threadsRunning returns how many of the machine's threads are running or ready to, or 0 if that is hidden.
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

// moveElsewhere bars the thread from its processor for an instant.
func moveElsewhere() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	others := allowed
	if others.Clear(current()); others.Count() > 0 && unix.SchedSetaffinity(0, &others) == nil {
		_ = unix.SchedSetaffinity(0, &allowed) // a wider set than one that was accepted
	}
}
