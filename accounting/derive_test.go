package accounting

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var window = SegmentID{Kind: Anonymous, Device: 1, Inode: 5}

func TestSegmentSharedBetweenJobs(t *testing.T) {
	holds := []Holding{{Segment: window}}
	report := Derive(&Sample{
		Sizes: map[SegmentID]SegmentSize{window: {Allocated: 130, Swapped: 30}},
		Processes: []ProcessSample{
			{PID: 10, Holdings: holds}, {PID: 11, Parent: 10, Holdings: holds}, {PID: 20, Holdings: holds},
		},
	})
	for i, other := range []string{"pid:20", "pid:10"} {
		job := report.Jobs[i]
		wantFigure(t, "total", job.Total, 50)
		wantFigure(t, "need", job.Need, 130)
		if got := job.Segments[0].SharedWith; !slices.Equal(got, []string{other}) {
			t.Errorf("%s shares with %v", job.ID, got)
		}
	}
}

// Processes map and unmap pages while a scan reads them one after another. The lower bound must never exceed the pages
// that exist, and when nothing changes it must equal the pages that are mapped.
func TestLowerBoundHoldsOnTornScans(t *testing.T) {
	const pages, processes, pageSize = 24, 4, 12 // a page divides evenly among any number of mappers
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 2000 {
		var mapped [pages][processes]bool
		touched := map[int]bool{}
		set := func(page, process int, to bool) {
			mapped[page][process] = to
			touched[page] = touched[page] || to
		}
		sample := &Sample{Processes: make([]ProcessSample, processes)}
		for range 30 {
			set(random.IntN(pages/2), random.IntN(processes), true)
		}
		torn, growing := round%3 != 0, round%3 == 1
		for i := range processes {
			holding := Holding{Segment: window, Length: pages * pageSize}
			for _, mappers := range mapped {
				if mappers[i] {
					holding.RSS += pageSize
					holding.PSS += pageSize / int64(len(slices.DeleteFunc(mappers[:], func(maps bool) bool { return !maps })))
				}
			}
			sample.Processes[i].PID, sample.Processes[i].Holdings = i+1, []Holding{holding}
			sample.Processes[i].Job = "pid:1"
			for moves := random.IntN(8); torn && moves > 0; moves-- {
				if page, p := random.IntN(pages/2), random.IntN(processes); mapped[page][p] != growing {
					set(page, p, growing)
					sample.Processes[p].SharedDrift += pageSize
				}
			}
		}
		segment, truth := Derive(sample).Jobs[0].Segments[0], int64(len(touched)*pageSize)
		if segment.Exact || segment.Resident > truth || !torn && segment.Resident != truth {
			t.Fatalf("round %d: %+v, but %d bytes exist", round, segment, truth)
		}
	}
}

func TestLowerBoundAddsMappingsThatDoNotOverlap(t *testing.T) {
	sample := &Sample{Processes: []ProcessSample{{PID: 1, Holdings: []Holding{
		{Segment: window, Offset: 100, Length: 100, RSS: 60},
		{Segment: window, Offset: 50, Length: 100, RSS: 90},
		{Segment: window, Offset: 0, Length: 100, RSS: 70},
	}}}}
	wantFigure(t, "need", Derive(sample).Jobs[0].Need, 130)
}

func TestMemoryFreedDuringTheScanIsNotCounted(t *testing.T) {
	// The parent was read with half of 100 shared pages and then freed them, leaving the child with all.
	sample := &Sample{Processes: []ProcessSample{
		{PID: 10, Own: Breakdown{Private: 50}, Released: 100}, {PID: 11, Parent: 10, Own: Breakdown{Private: 100}},
	}}
	wantFigure(t, "need", Derive(sample).Jobs[0].Need, 100)
}

func TestJobs(t *testing.T) {
	cases := []struct {
		ProcessSample
		job string
	}{
		{ProcessSample{PID: 1, ProcessGroup: 1, Name: "init"}, "pid:1"},
		{ProcessSample{PID: 2, Parent: 1, ProcessGroup: 2, Name: "postgres"}, "pid:2"},
		{ProcessSample{PID: 3, Parent: 2, ProcessGroup: 3, Name: "postgres"}, "pid:2"},
		{ProcessSample{PID: 4, Parent: 1, ProcessGroup: 4, Name: "bash"}, "pid:4"},
		// A pipeline, whose first command gives its ranks groups of their own.
		{ProcessSample{PID: 5, Parent: 4, ProcessGroup: 5, Name: "mpirun"}, "pid:5"},
		{ProcessSample{PID: 6, Parent: 4, ProcessGroup: 5, Name: "tee"}, "pid:5"},
		{ProcessSample{PID: 7, Parent: 5, ProcessGroup: 7, Name: "solver"}, "pid:5"},
		// A pipeline whose first command has ended, an orphan of it, and one whose parent is hidden.
		{ProcessSample{PID: 31, Parent: 4, ProcessGroup: 30, Name: "solver"}, "pid:30"},
		{ProcessSample{PID: 32, Parent: 1, ProcessGroup: 30, Name: "writer"}, "pid:30"},
		{ProcessSample{PID: 33, Parent: 99, ProcessGroup: 30, Name: "tee"}, "pid:30"},
		// The first command of a pipeline is asked for alone.
		{ProcessSample{PID: 40, Parent: 4, ProcessGroup: 40, Job: "pid:40"}, "pid:40"},
		{ProcessSample{PID: 41, Parent: 4, ProcessGroup: 40}, "pid:41"},
		// A launcher, its agent, a rank in a wrapper that cleared the environment, and an orphaned rank.
		{ProcessSample{PID: 10, Parent: 4, ProcessGroup: 10, Executable: "/bin/launch"}, "launch:a"},
		{ProcessSample{PID: 11, Parent: 10, ProcessGroup: 11, Executable: "/bin/launch (deleted)"}, "launch:a"},
		{ProcessSample{PID: 12, Parent: 11, ProcessGroup: 12, Name: "sh", LaunchID: "a"}, "launch:a"},
		{ProcessSample{PID: 13, Parent: 12, ProcessGroup: 13}, "launch:a"},
		{ProcessSample{PID: 14, Parent: 1, ProcessGroup: 14, LaunchID: "a"}, "launch:a"},
		// Parents that reused pids have made into a cycle.
		{ProcessSample{PID: 20, Parent: 21}, "pid:20"},
		{ProcessSample{PID: 21, Parent: 20}, "pid:20"},
	}
	var processes []*ProcessSample
	for _, c := range cases {
		processes = append(processes, &c.ProcessSample)
	}
	jobs := assignJobs(processes)
	for _, c := range cases {
		if jobs[c.PID] != c.job {
			t.Errorf("process %d is in %s, want %s", c.PID, jobs[c.PID], c.job)
		}
	}
}

func TestOnlyASegmentThatTheJobFilledIsAttributed(t *testing.T) {
	boot := time.Unix(1000, 0)
	earlier, later := boot.Add(-time.Hour), boot.Add(time.Hour)
	file := SegmentID{Kind: Tmpfs, Device: 1, Inode: 5}
	for name, c := range map[string]struct {
		size       SegmentSize
		writable   bool
		attributed int64
	}{
		"the job's own":      {SegmentSize{Allocated: 100, created: later}, true, 100},
		"read-only":          {SegmentSize{Allocated: 100, created: later}, false, 0},
		"older than the job": {SegmentSize{Allocated: 100, created: earlier}, true, 0},
		"another user's":     {SegmentSize{Allocated: 100, created: later, UID: 1}, true, 0},
	} {
		job := Derive(&Sample{
			boot: boot, Sizes: map[SegmentID]SegmentSize{file: c.size},
			Processes: []ProcessSample{{PID: 10, Holdings: []Holding{{Segment: file, writable: c.writable}}}},
		}).Jobs[0]
		wantFigure(t, name+": need", job.Need, 100)
		wantFigure(t, name+": attributed", job.Attributed, c.attributed)
	}
}
