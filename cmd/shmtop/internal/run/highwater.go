package run

import (
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// The values of Result.PeakSource.
const (
	sourceNone    = "none"
	sourceSampled = "sampled"
	sourceRusage  = "rusage"
	sourceVmHWM   = "vmhwm"
	sourceCgroup  = "cgroup"
)

var sourceNames = map[string]string{
	sourceRusage: "an ended process's maximum RSS (rusage)",
	sourceVmHWM:  "a process's maximum RSS (VmHWM)",
	sourceCgroup: "the cgroup's peak",
}

// mark is a need that the job is known to have reached, from a high-water mark that the kernel keeps.
// Marks are compared and never added: two processes may have reached theirs with the same pages.
type mark struct {
	bytes  int64
	source string
}

func (m *mark) raise(other mark) {
	if other.bytes > m.bytes {
		*m = other
	}
}

// processPeak is a process's maximum RSS, and how many page faults it took.
type processPeak struct{ rss, faults int64 }

// pagesPerFileFault is how many cached pages of a file the kernel maps at one fault.
const pagesPerFileFault = 16

// need takes mapped files out of the maximum RSS. They may have come and gone unseen, but the faults tell:
// memory costs a fault for each page, unless the page is huge, and files cost far fewer.
func (p processPeak) need(filesSeen, hugeBytes int64) int64 {
	faulted := p.faults*int64(os.Getpagesize()) + hugeBytes
	// faulted = memory + (rss - memory) / pagesPerFileFault, solved for memory.
	memory := (pagesPerFileFault*faulted - p.rss) / (pagesPerFileFault - 1)
	return min(p.rss-filesSeen, memory)
}

// processMarks follows the high-water marks of single processes.
type processMarks struct {
	hugeBefore int64
	filesSeen  int64 // the most that a process with the highest mark had mapped
	highest    mark
}

// observe looks at the process with the highest mark, whose parent may reap it without telling us.
func (m *processMarks) observe(job accounting.Job) {
	var pid int
	var highest int64
	for _, p := range job.Processes {
		if p.HighWater != nil && *p.HighWater > highest {
			pid, highest = p.PID, *p.HighWater
		}
	}
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return
	}
	status, statusErr := proc.NewStatus()
	stat, err := proc.Stat()
	if statusErr != nil || err != nil {
		return
	}
	m.filesSeen = max(m.filesSeen, int64(status.RssFile))
	if job.Need != nil && highest > *job.Need+leastSpike {
		m.add(processPeak{highest, int64(stat.MinFlt + stat.MajFlt)}, sourceVmHWM)
	}
}

func (m *processMarks) add(peak processPeak, source string) {
	m.highest.raise(mark{peak.need(m.filesSeen, hugeBytesFaulted()-m.hugeBefore), source})
}

// hugeBytesFaulted returns how much memory this node has handed out in transparent huge pages since it booted.
func hugeBytesFaulted() int64 {
	const hugePage = 2 * size.MiB
	vmstat, _ := os.ReadFile("/proc/vmstat") // without it a mark errs low
	for line := range strings.Lines(string(vmstat)) {
		if number, ok := strings.CutPrefix(line, "thp_fault_alloc "); ok {
			pages, _ := strconv.ParseInt(strings.TrimSpace(number), 10, 64)
			return pages * hugePage
		}
	}
	return 0
}
