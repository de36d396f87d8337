package leftovers

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
)

// site is a host with a store, and with a fake squeue.
type site struct {
	*host
	store *record.Store
	bin   string
}

func newSite(t *testing.T) site {
	s := site{newHost(t), &record.Store{Dir: t.TempDir() + "/records"}, t.TempDir()}
	t.Setenv("PATH", s.bin+":"+os.Getenv("PATH"))
	s.setSqueue("echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1")
	return s
}

func (s site) setSqueue(script string) {
	check(s.t, os.WriteFile(s.bin+"/squeue", []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

// save saves the record of an ended job 7 that has left some files and segments.
func (s site) save(names []string, segments []int, changes ...func(*record.Record)) {
	name, err := os.Hostname()
	check(s.t, err)
	now := time.Now()
	r := &record.Record{
		Version: record.Version, Job: record.Job{Number: "7", ID: "7", UID: s.uid, Submitted: now}, Node: "n1", Start: now, Updated: now,
		Report: &report.Report{Host: name},
	}
	for _, o := range slices.Concat(listFiles(s.node.dir, s.uid, time.Time{}), listSysV()) {
		if o.SysVID != nil && slices.Contains(segments, *o.SysVID) || slices.Contains(names, strings.TrimPrefix(o.Path, s.node.dir+"/")) {
			r.Leftovers = append(r.Leftovers, o.Leftover)
		}
	}
	for _, change := range changes {
		change(r)
	}
	check(s.t, s.store.Save(r))
}

// wantOutput cleans a job, and looks for some texts in the output and the error.
func (s site) wantOutput(id string, dryRun bool, want ...string) {
	s.t.Helper()
	var out strings.Builder
	err := Cleaner{Store: s.store, DryRun: dryRun, Out: &out, dir: s.node.dir}.Clean(s.t.Context(), id)
	got := strings.ReplaceAll(out.String(), s.node.dir+"/", "")
	if err != nil {
		got += "error: " + err.Error()
	} else {
		got += "no error"
	}
	for _, text := range want {
		if !strings.Contains(got, text) {
			s.t.Errorf("want %q in:\n%s", text, got)
		}
	}
}

func (s site) wantFiles(want ...string) {
	s.t.Helper()
	var got []string
	for _, file := range listFiles(s.node.dir, s.uid, time.Time{}) {
		got = append(got, strings.TrimPrefix(file.Path, s.node.dir+"/"))
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		s.t.Errorf("the files are %q, want %q", got, want)
	}
}

func TestCleanRemovesOnlyUnchangedFilesThatNobodyHolds(t *testing.T) {
	s := newSite(t)
	recorded := []string{"d/closed\n\x1b[2J", "gone", "linked", "mapped", "open", "pipe", "replaced", "rerouted/file", "written"}
	for _, name := range append(recorded, "unrecorded") {
		s.write(name, 1)
	}
	s.save(recorded, nil)

	open, err := os.Open(s.path("open"))
	check(t, err)
	holder := exec.Command("sleep", "600")
	holder.Stdin = open
	check(t, holder.Start())
	stopHolder := func() { _, _ = holder.Process.Kill(), holder.Wait() }
	defer stopHolder()
	check(t, open.Close())
	mapped, err := os.Open(s.path("mapped"))
	check(t, err)
	pages, err := unix.Mmap(int(mapped.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
	check(t, err)
	check(t, mapped.Close())
	for _, name := range []string{"gone", "pipe", "replaced"} {
		check(t, os.Remove(s.path(name)))
	}
	check(t, unix.Mkfifo(s.path("pipe"), 0o600))
	s.write("replaced", 1)
	check(t, os.Chtimes(s.path("written"), time.Time{}, time.Now().Add(time.Second)))
	// Each link leads to the very file that was recorded, so only the refusal to follow links keeps it.
	for _, name := range []string{"linked", "rerouted"} {
		check(t, os.Rename(s.path(name), s.path("z-"+name)))
		check(t, os.Symlink("z-"+name, s.path(name)))
	}

	kept := []string{
		"Already gone: gone", "Kept linked (1 MiB): it is not", "Kept mapped (1 MiB): a process holds it", "Kept open (1 MiB): a process holds it",
		"Kept pipe (1 MiB): it is not", "Kept replaced (1 MiB): it is not", "Kept rerouted/file (1 MiB): its path", "Kept written", "no error",
	}
	s.wantOutput("7", true, append(kept, `Would remove d/closed\n\x1b[2J (1 MiB)`)...)
	s.wantOutput("7", false, append(kept, `Removed d/closed\n\x1b[2J (1 MiB)`)...)
	s.wantFiles("mapped", "open", "replaced", "unrecorded", "written", "z-linked", "z-rerouted/file")
	stopHolder()
	check(t, unix.Munmap(pages))
	s.wantOutput("7", false, "Removed mapped", "Removed open", "no error")
	s.wantFiles("replaced", "unrecorded", "written", "z-linked", "z-rerouted/file")
}

func TestCleanRemovesOnlyUnchangedSegmentsThatNobodyHolds(t *testing.T) {
	s := newSite(t)
	detached, held, used, later := s.segment(), s.segment(), s.segment(), s.segment()
	s.save(nil, []int{detached, held, used, later}, func(r *record.Record) {
		i := slices.IndexFunc(r.Leftovers, func(left record.Leftover) bool { return *left.SysVID == later })
		r.Leftovers[i].Created = r.Leftovers[i].Created.Add(-time.Hour)
	})
	pages, err := unix.SysvShmAttach(used, 0, 0)
	check(t, err)
	check(t, unix.SysvShmDetach(pages))
	pages, err = unix.SysvShmAttach(held, 0, 0)
	check(t, err)
	defer func() { check(t, unix.SysvShmDetach(pages)) }()

	name := func(id int) string { return "System V segment " + strconv.Itoa(id) + " (0 B)" }
	s.wantOutput("7", true, "Would remove "+name(detached))
	s.wantOutput("7", false, "Removed "+name(detached), name(held)+": a process holds it", name(used)+": it has been attached", name(later)+": it is not")
	for _, id := range []int{detached, held, used, later} {
		if exists := slices.ContainsFunc(listSysV(), func(o object) bool { return *o.SysVID == id }); exists == (id == detached) {
			t.Errorf("segment %d exists: %v", id, exists)
		}
	}
}

func TestCleanRefuses(t *testing.T) {
	s := newSite(t)
	s.write("a", 1)
	s.save([]string{"a"}, nil)
	s.wantOutput("", false, "is not a job id")
	s.wantOutput("8", false, "error: no record of job 8")
	s.setSqueue("echo COMPLETED; echo SUSPENDED")
	s.wantOutput("7", false, "error: job 7 still runs")
	s.setSqueue("echo 'Unable to contact slurm controller' >&2; exit 1")
	s.wantOutput("7", false, "error: cannot tell whether job 7 still runs: squeue: Unable")
	t.Setenv("PATH", "")
	s.save([]string{"a"}, nil, func(r *record.Record) { r.Job.Number, r.Job.ID, r.Running = "9", "9", true })
	s.wantOutput("9", false, "error: job 9 still runs")
	s.wantFiles("a")
}

func TestCleanStaysInItsDirectory(t *testing.T) {
	s := newSite(t)
	s.write("a", 1)
	s.save([]string{"a"}, nil, func(r *record.Record) {
		r.Leftovers[0].Path = strings.Replace(r.Leftovers[0].Path, sharedDir, s.node.dir+"/..", 1)
	})
	s.wantOutput("7", false, "it is not in /dev/shm", "error: 1 of 1 leftovers cannot be removed")
	s.wantFiles("a")
}

func TestCleanTakesEveryRunOfTheLastJobOnThisHost(t *testing.T) {
	s := newSite(t)
	for name, change := range map[string]func(*record.Record){
		"earlier job": func(r *record.Record) { r.Start, r.Job.Submitted = r.Start.Add(-time.Hour), r.Start.Add(-time.Hour) },
		"first run": func(r *record.Record) {
			r.Start, r.Job.Submitted = r.Start.Add(-time.Minute), r.Start.Add(-time.Minute)
		},
		"second run": func(r *record.Record) { r.Job.Restarts, r.Job.Submitted = 1, time.Unix(1, 0) },
		"other host": func(r *record.Record) {
			r.Job.Restarts, r.Job.Submitted, r.Node, r.Report.Host = 1, time.Unix(1, 0), "n2", "other"
		},
	} {
		s.write(name, 1)
		s.save([]string{name}, nil, change)
	}
	s.wantOutput("7", false, "Run this command on n2.", "no error")
	s.wantFiles("earlier job", "other host")
}

func TestAnEpilogWaitsForItsOwnTaskAlone(t *testing.T) {
	s := newSite(t)
	s.setSqueue("echo RUNNING")
	t.Setenv("SLURM_SCRIPT_CONTEXT", "epilog_slurmd")
	t.Setenv("SLURM_JOB_ID", "7")
	s.write("own", 1)
	s.write("other", 1)
	synctest.Test(t, func(*testing.T) {
		start := time.Now()
		lastTask := func(running bool) func(*record.Record) {
			return func(r *record.Record) { r.Job.ID, r.Start, r.Job.Submitted, r.Running = "7_2", start, start, running }
		}
		s.save([]string{"other"}, nil, func(r *record.Record) { r.Job.Number, r.Job.ID = "8", "7_1" })
		s.save(nil, nil, lastTask(true))
		s.wantOutput("7", false, "error: the end of job 7 on", "has not been recorded")
		time.AfterFunc(recordTimeout/2, func() { s.save([]string{"own"}, nil, lastTask(false)) })
		s.wantOutput("7", false, "Removed own")
	})
	s.wantFiles("other")
}

// A job that starts no step has no record, and its nodes take no other job until its Epilog ends.
func TestAnEpilogSoonGivesUpOnAJobWithoutARecord(t *testing.T) {
	s := newSite(t)
	t.Setenv("SLURM_SCRIPT_CONTEXT", "epilog_slurmd")
	t.Setenv("SLURM_JOB_ID", "8")
	s.save(nil, nil, func(*record.Record) {})
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s.wantOutput("8", false, "error: no record of job 8")
		if waited := time.Since(start); waited < 4*time.Second || waited > 6*time.Second {
			t.Errorf("it waited for %v", waited)
		}
	})
}
