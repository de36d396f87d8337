package workload

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Memory is what a burst did to a rank's resident memory, in bytes above where it began.
type Memory struct {
	Peak        int // shared pages included
	Kept        int // the same, after the burst
	KeptPrivate int
}

// Settled is the most private memory that a rank may keep after a burst: the Go runtime does not return all of its own.
const Settled = 2 * size.MiB

// Meter measures the memory of this process.
type Meter struct{ base procfs.ProcStatus }

// StartMeter starts at the present resident size.
func StartMeter() Meter { return Meter{ownStatus()} }

// Read returns the figures so far.
func (m Meter) Read() Memory {
	now := ownStatus()
	return Memory{int(now.VmHWM - m.base.VmRSS), int(now.VmRSS - m.base.VmRSS), int(now.RssAnon - m.base.RssAnon)}
}

// settle waits until the burst's memory is released, for at most the given time, and then returns the figures.
func (m Meter) settle(wait time.Duration) Memory {
	memory := m.Read()
	for deadline := time.Now().Add(wait); memory.KeptPrivate > Settled && time.Now().Before(deadline); memory = m.Read() {
		time.Sleep(250 * time.Millisecond) // each reading leaves garbage, which would count as kept
	}
	return memory
}

func ownStatus() procfs.ProcStatus { return must(must(procfs.Self()).NewStatus()) }

// must panics on an error from /proc or a clock, which fails the rank.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Launcher returns the three ancestors of a rank: launch's agent, reaper and controller.
func Launcher() (procs []procfs.Proc) {
	p := must(procfs.Self())
	for range 3 {
		p = must(procfs.NewProc(must(p.Stat()).PPID))
		procs = append(procs, p)
	}
	return procs
}

func launcherCPU() (total time.Duration) {
	for _, p := range Launcher() {
		total += time.Duration(must(p.Stat()).CPUTime() * float64(time.Second))
	}
	return total
}

func ownCPU() time.Duration { return clock(unix.CLOCK_PROCESS_CPUTIME_ID) }

// now is a time that all processes of the machine agree on.
func now() time.Duration { return clock(unix.CLOCK_MONOTONIC) }

func clock(id int32) time.Duration {
	var t unix.Timespec
	err := unix.ClockGettime(id, &t)
	return time.Duration(must(t.Nano(), err))
}
