package leftovers

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

func TestWhatIsTiedToAJob(t *testing.T) {
	for name, run := range map[string]func(h *host){
		"closed files, but not what a login shell wrote": func(h *host) {
			j := h.start(1)
			j.write("a", 8)
			j.write("b", 4)
			h.write("large", 16)
			h.write("small", 0.25)
			j.wantLeft("a", "b")
		},
		"not a file from before the job": func(h *host) {
			h.write("old", 4)
			j := h.startAt(1, time.Now().Add(time.Second))
			j.take(4)
			j.wantLeft()
		},
		"neither the input nor its copy": func(h *host) {
			j := h.start(1)
			h.write("input", 4)
			j.hold("input")
			j.write("copy", 4)
			j.wantLeft()
		},
		"two jobs of one user": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 4)
			second.write("b", 8)
			first.wantLeft("a")
			second.wantLeft("b")
		},
		"neither of two closed files of one size": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("data.2", 4)
			second.write("data.1", 4)
			first.wantLeft()
			second.wantLeft()
		},
		"files of one size with the jobs' numbers": func(h *host) {
			first, second := h.start(8172), h.start(81723)
			first.write("8172/data", 4)
			second.write("81723/data", 4)
			first.wantLeft("8172/data")
			second.wantLeft("81723/data")
		},
		"held files of jobs that end together": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 4)
			first.hold("a")
			second.write("b", 4)
			second.hold("b")
			h.measure()
			second.removeCgroup()
			first.wantLeft("a")
			second.wantLeft("b")
		},
		"not the file of a short job that ends at the same time": func(h *host) {
			first := h.start(1)
			first.take(4)
			h.measure()
			second := h.start(2)
			second.write("b", 4)
			first.take(-4)
			second.removeCgroup()
			first.wantLeft()
		},
		"not a running job's file, if as much is left elsewhere": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.take(4)
			second.write("b", 4)
			first.wantLeft()
		},
		"a file beside a job that has a memfd": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 4)
			second.take(64)
			second.AddSample(accounting.Job{UID: h.uid, Segments: []accounting.Segment{{Kind: accounting.Memfd, Resident: 64 * size.MiB}}})
			first.wantLeft("a")
		},
		"not a file that another job has held too": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 4)
			first.hold("a")
			second.hold("a")
			second.wantLeft()
			first.wantLeft()
		},
		"a file that is left just after another was cleaned": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 8)
			second.write("b", 4)
			left := first.wantLeft("a")
			check(h.t, os.Remove(h.path("a")))
			h.addToTotal(-8)
			left = h.node.Existing(append(left, second.wantLeft("b")...))
			if len(left) != 1 || left[0].Path != h.path("b") {
				h.t.Errorf("what exists is %v", left)
			}
		},
		"a file that is left just after another was renamed": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 8)
			second.write("b", 4)
			first.wantLeft("a")
			check(h.t, os.Rename(h.path("a"), h.path("renamed")))
			second.wantLeft("b")
		},
		"a file that is left while the kernel frees another": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 8)
			second.write("b", 4)
			first.wantLeft("a")
			check(h.t, os.Remove(h.path("a")))
			h.addToTotal(-3)
			h.measure()
			h.addToTotal(-5)
			second.wantLeft("b")
		},
		"several files beside another job's": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("a", 12)
			first.write("b", 3)
			second.write("c", 6)
			first.wantLeft("a", "b")
		},
		"not the file of a job of an unknown user that ends at the same time": func(h *host) {
			first, second := h.start(1), h.start(2)
			second.write("b", 4)
			second.removeCgroup()
			second.Finish(-1)
			first.wantLeft()
		},
		"not the file of an unseen job on a busy node": func(h *host) {
			j := h.start(1)
			for number := range 40 {
				h.setCharge("/slurm/job_10"+strconv.Itoa(number), 0)
			}
			h.addToTotal(2)
			h.measure()
			h.write("unseen", 4)
			h.addToTotal(4)
			j.wantLeft()
		},
		"not a small file that another job may have added to a directory": func(h *host) {
			first, second := h.start(1), h.start(2)
			first.write("d/large", 4)
			second.write("d/small", 0.25)
			second.wantLeft()
			first.wantLeft("d/large")
		},
	} {
		t.Run(name, func(t *testing.T) { run(newHost(t)) })
	}
}

func TestTheSmallFilesOfADirectoryAreTiedIfTheUserHasNothingElse(t *testing.T) {
	var e evidence
	for i := range 9 {
		file := object{id: objectID{1, uint64(i)}, newDirectory: "d"}
		file.Bytes = size.MiB / 2
		e.candidates = append(e.candidates, candidate{object: file})
	}
	e.candidates[8].newDirectory = ""
	e.left = 4 * size.MiB
	for alone, want := range map[bool]int{true: 8, false: 0} {
		e.alone = alone
		if got := len(e.tie()); got != want {
			t.Errorf("alone is %v: %d files are tied, want %d", alone, got, want)
		}
	}
}

func TestASegmentIsTiedToTheJobOfItsCreator(t *testing.T) {
	h := newHost(t)
	creator, other := h.start(1), h.start(2)
	id := h.segment()
	buffer := make(procfile.Buffer, size.KiB)
	self, _ := buffer.ReadStat("/proc/self")
	creator.AddSample(accounting.Job{UID: h.uid, Processes: []accounting.Process{{PID: os.Getpid(), Started: self.Started}}})
	for i := range 2 * maxExited {
		creator.AddSample(accounting.Job{UID: h.uid, Processes: []accounting.Process{{PID: -1 - i}}})
	}
	if len(creator.processes) > maxExited+2 {
		t.Errorf("the tracker remembers %d processes", len(creator.processes))
	}
	// The other job has had the same pid, but later.
	other.AddSample(accounting.Job{UID: h.uid, Processes: []accounting.Process{{PID: os.Getpid(), Started: self.Started + 1e6}}})
	other.wantLeft()
	creator.wantLeft(strconv.Itoa(id))
}
