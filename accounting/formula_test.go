package accounting

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFormula(t *testing.T) {
	const library = "0 fe:00 99 /usr/lib/libbig.so"
	for name, c := range map[string]struct {
		processes []fakeProcess
		want      Breakdown
		total     int64
	}{
		"keys that begin like Pss and Swap are not added to them": {
			siblings(1, entry(2000, "rw-p", library, "Rss 1000", "Pss 1000", "Pss_Dirty 900", "Pss_Anon 800",
				"Private_Dirty 900", "Private_Clean 100", "Anonymous 800", "Swap 300", "SwapPss 100", "novel_key 77")),
			Breakdown{Private: 800 * kib, DirtyFiles: 100 * kib, CleanFiles: 100 * kib, Swap: 100 * kib}, 1000 * kib,
		},
		"clean file pages are in the total and not in the need": {
			siblings(2, heap(8)+entry(400, "r-xp", library, "Rss 400", "Pss 200", "Shared_Clean 400")),
			Breakdown{Private: 16 * kib, CleanFiles: 400 * kib}, 416 * kib,
		},
		"dirty file pages on a kernel without Pss_Dirty": {
			siblings(2, entry(400, "rw-s", library, "Rss 400", "Pss 200", "Shared_Clean 300", "Shared_Dirty 100")),
			Breakdown{DirtyFiles: 100 * kib, CleanFiles: 300 * kib}, 400 * kib,
		},
		"huge pages that NUMA balancing hides from smaps": {
			[]fakeProcess{{pid: 10, smaps: heap(2136), status: "RssAnon:\t102488 kB\n"}},
			Breakdown{Private: 102488 * kib}, 102488 * kib,
		},
		"pages given up with MADV_FREE": {
			siblings(1, entry(400, "rw-p", "0 00:00 0", "Rss 400", "Pss 400", "Private_Clean 300", "Private_Dirty 100", "Anonymous 400", "LazyFree 300")),
			Breakdown{Private: 100 * kib, LazyFree: 300 * kib}, 400 * kib,
		},
		"pages given up with MADV_FREE that a fork shared": {
			siblings(2, entry(400, "rw-p", "0 00:00 0", "Rss 400", "Pss 200", "Shared_Clean 300", "Shared_Dirty 100", "Anonymous 400", "LazyFree 300")),
			Breakdown{Private: 100 * kib, LazyFree: 300 * kib}, 400 * kib,
		},
		"hidden huge pages that a fork shared count once": {
			[]fakeProcess{
				{pid: 10, stack: 4096, status: "RssAnon:\t102400 kB\nRssFile:\t40 kB\n"},
				{pid: 11, parent: 10, stack: 4096, status: "RssAnon:\t102400 kB\n"},
			},
			Breakdown{Private: 100 * mib}, 100 * mib,
		},
		"a file that is locked in memory": {
			siblings(2, entry(400, "r--s", library, "Rss 400", "Pss 200", "Shared_Clean 400", "Locked 200")),
			Breakdown{Private: 400 * kib}, 400 * kib,
		},
		"page tables": {
			[]fakeProcess{{pid: 10, smaps: heap(8), status: "VmPTE:\t48 kB\n"}},
			Breakdown{Private: 8 * kib, PageTables: 48 * kib}, 56 * kib,
		},
		"private hugetlb": {
			siblings(1, heap(4446)+entry(2097152, "rw-p", "0 00:0f 5 /anon_hugepage (deleted)", "Private_Hugetlb 2097152")),
			Breakdown{Private: 4446 * kib, Hugetlb: 2097152 * kib}, 2101598 * kib,
		},
		"private hugetlb that a fork shared counts once": {
			siblings(3, entry(4096, "rw-p", "0 00:0f 5 /anon_hugepage (deleted)", "Shared_Hugetlb 4096")),
			Breakdown{Segments: 4 * mib}, 4 * mib,
		},
		"shared hugetlb counts once": {
			siblings(4, entry(88*1024, "rw-s", "0 00:28 5 /huge/pool", "Shared_Hugetlb 90112")),
			Breakdown{Segments: 88 * mib}, 88 * mib,
		},
		"shared hugetlb that one process has touched is not private": {
			siblings(1, entry(88*1024, "rw-s", "0 00:28 5 /huge/pool", "Private_Hugetlb 90112")),
			Breakdown{Segments: 88 * mib}, 88 * mib,
		},
		"swapped shared memory counts once": {
			siblings(4, entry(100*1024, "rw-s", "0 00:01 5 /memfd:w (deleted)", "Rss 40960", "Pss 10240", "Swap 61440")),
			Breakdown{Segments: 40 * mib, Swap: 60 * mib}, 40 * mib,
		},
		"pages copied on write are outside the segment": {
			siblings(2, entry(1000, "rw-p", "0 00:1b 5 /dev/shm/w", "Rss 1000", "Pss 600", "Shared_Dirty 800",
				"Private_Dirty 200", "Anonymous 200")),
			Breakdown{Segments: 800 * kib, Private: 400 * kib}, 1200 * kib,
		},
		"copies that a fork shared count once": {
			siblings(2, entry(1000, "rw-p", "0 00:1b 5 /dev/shm/w", "Rss 1000", "Pss 500", "Shared_Dirty 1000", "Anonymous 200")),
			Breakdown{Segments: 800 * kib, Private: 200 * kib}, 1000 * kib,
		},
		"one inode number in two kinds is two segments": {
			siblings(2, entry(8, "rw-s", "0 00:01 5 /SYSV00000000 (deleted)", "Rss 8", "Pss 4")+
				entry(8, "rw-s", "0 00:01 5 /dev/zero (deleted)", "Rss 8", "Pss 4")),
			Breakdown{Segments: 16 * kib}, 16 * kib,
		},
		"a disk file with a segment's name is none": {
			siblings(1, entry(8, "r--s", "0 fe:00 5 /memfd:w (deleted)", "Rss 8", "Pss 8", "Private_Clean 8")),
			Breakdown{CleanFiles: 8 * kib}, 8 * kib,
		},
		"an address space shared by vfork counts once, without kcmp": {
			[]fakeProcess{
				{pid: 10, stack: 4096, smaps: heap(800), status: "VmPTE:\t8 kB\nRssFile:\t40 kB\n"},
				{pid: 11, parent: 10, stack: 4096, smaps: heap(800), status: "VmPTE:\t8 kB\nRssFile:\t40 kB\n"},
				{pid: 12, parent: 10, stack: 4096, smaps: heap(100), status: "VmPTE:\t8 kB\nRssFile:\t4 kB\n"},
			},
			Breakdown{Private: 900 * kib, PageTables: 16 * kib}, 916 * kib,
		},
	} {
		t.Run(name, func(t *testing.T) {
			job := newFakeProc(t, c.processes...).job(10)
			if !job.Complete || *job.Breakdown != c.want {
				t.Fatalf("got  %+v\nwant %+v\nmissing %v", job.Breakdown, c.want, job.Missing)
			}
			w := c.want
			wantFigure(t, "total", job.Total, c.total)
			wantFigure(t, "need", job.Need, c.total+w.Swap-w.CleanFiles-w.DirtyFiles-w.LazyFree)
		})
	}
}

func TestSysVSizeComesFromTheKernelsTable(t *testing.T) {
	f := newFakeProc(t, siblings(2, entry(1024, "rw-s", "0 00:01 0 /SYSV00000000 (deleted)", "Rss 8", "Pss 4"))...)
	f.write("sysvipc/shm", "key shmid perms size cpid lpid nattch uid gid cuid cgid atime dtime ctime rss swap\n"+
		"0 0 600 1048576 10 10 2 0 0 0 0 0 0 0 409600 8192\n")
	if s := f.job(10).Segments[0]; !s.Exact || s.Resident != 409600 || s.Swapped != 8192 {
		t.Errorf("got %+v", s)
	}

	// The same id in another IPC namespace is another segment.
	for _, pid := range []string{"10", "11"} {
		f.write(pid+"/ns/mnt", "")
		if err := os.Symlink("ipc:[2]", filepath.Join(f.root, pid, "ns/ipc")); err != nil {
			t.Fatal(err)
		}
	}
	if s := f.job(10).Segments[0]; s.Exact || s.Resident != 8*kib {
		t.Errorf("got %+v", s)
	}
}

func TestUnreadableIsNullAndIncomplete(t *testing.T) {
	f := newFakeProc(t, siblings(4, heap(100))...)
	f.write("12/status", "VmRSS:\t100 kB\n")
	f.remove("12/smaps") // a mode would not stop root
	f.remove("13/stat")  // gone between the listing and the reading

	job := f.job(10)
	wantFigure(t, "total", job.Total, 200*kib)
	if job.Complete || job.Exact || len(job.Processes) != 3 || len(job.Missing) != 1 || job.Missing[0].PID != 12 {
		t.Errorf("got %+v", job)
	}
	text, err := json.Marshal(f.job(12))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"total_bytes":null`, `"need_bytes":null`, `"pss_bytes":null`, `"rss_sum_bytes":102400`} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %s in %s", want, text)
		}
	}
}

func TestAbsentPidIsAnError(t *testing.T) {
	collector := Collector{ProcRoot: newFakeProc(t, siblings(1, heap(4))...).root}
	for _, pid := range []int{99, 0, -1} {
		if _, err := collector.Collect(Tree(pid)); !errors.Is(err, ErrNoProcess) {
			t.Errorf("pid %d: %v", pid, err)
		}
	}
}

func FuzzScanMappings(f *testing.F) {
	f.Add(heap(8) + entry(8, "rw-p", "1000 00:01 5   /memfd:a  b\\012 (deleted)", "Rss 8", "Pss 4", "Anonymous 4"))
	f.Add(entry(16, "---p", "0 00:00 0 [rollup]", "Rss 12", "Pss 8", "Pss_Anon 12", "Pss_Dirty 4", "Pss_Shmem 4"))
	f.Add("Pss: 4 kB\n")
	f.Add("0-1 r 0 0:0 0\nPss: 99999999999999999999 kB\n")
	f.Fuzz(func(t *testing.T, text string) {
		_ = scanMappings(strings.NewReader(text), nil, func(m *mapping) {
			own := m.own(false)
			if own.Private < 0 || own.DirtyFiles < 0 || own.CleanFiles < 0 || own.Private+own.LazyFree+own.DirtyFiles+own.CleanFiles != m.pss {
				t.Errorf("%+v does not divide the PSS of %+v", own, m)
			}
		})
	})
}
