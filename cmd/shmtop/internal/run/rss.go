package run

import (
	"context"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
)

const (
	// rssPollLife is the age up to which a job's sum of RSS is polled. After it the full samples are enough.
	rssPollLife = 10 * time.Second
	// rssPausePerProcess keeps polling to a small part of a core, however large the job.
	rssPausePerProcess = 300 * time.Microsecond
	// rssPauseFactor does the same however slow the machine.
	rssPauseFactor = 8
)

// rssPoller follows the sum of RSS between full samples, which cost far more. In a short job
// that sum often peaks only for an instant, when the last process has touched the last shared page.
type rssPoller struct {
	processes atomic.Pointer[[]accounting.Process] // those of the latest sample
	peak      atomic.Int64
}

func (r *rssPoller) poll(ctx context.Context) {
	for ctx.Err() == nil {
		var processes []accounting.Process
		if latest := r.processes.Load(); latest != nil {
			processes = *latest
		}
		var sum int64
		began := time.Now()
		for _, p := range processes {
			sum += residentBytes(p.PID)
		}
		r.peak.Store(max(sum, r.peak.Load()))
		time.Sleep(max(shortestPause, time.Duration(len(processes))*rssPausePerProcess, rssPauseFactor*time.Since(began)))
	}
}

// residentBytes returns a process's RSS, which is 0 once it has exited.
func residentBytes(pid int) int64 {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	pages, err := proc.Statm()
	if err != nil {
		return 0
	}
	return int64(pages.Resident) * int64(os.Getpagesize())
}
