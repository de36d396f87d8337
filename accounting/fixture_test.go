package accounting

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	kib = size.KiB
	mib = size.MiB
)

// fakeProc is a proc file system in a temporary directory, for states that a test cannot bring about.
type fakeProc struct {
	t    *testing.T
	root string
}

// fakeProcess has the parts of a process that tests vary.
type fakeProcess struct {
	pid, parent int
	name        string
	stack       int    // where its stack starts
	status      string // lines to add to the file
	smaps       string
}

func newFakeProc(t *testing.T, processes ...fakeProcess) fakeProc {
	f := fakeProc{t, t.TempDir()}
	for _, p := range processes {
		dir := fmt.Sprint(p.pid, "/")
		f.write(dir+"stat", fmt.Sprintf("%d (%s) S %d %d 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 %d 4096 1 0 0 0 %d%s\n",
			p.pid, cmp.Or(p.name, "a) b"), p.parent, p.pid, p.pid, p.stack, strings.Repeat(" 0", 24)))
		f.write(dir+"status", "VmSize:\t4 kB\n"+p.status)
		f.write(dir+"smaps", p.smaps)
		f.write(dir+"maps", p.smaps)
		f.write(dir+"mountinfo", "30 28 0:27 / /dev/shm rw - tmpfs tmpfs rw\n31 28 0:40 / /huge rw - hugetlbfs none rw\n")
		f.write(dir+"fd/0", "")
	}
	return f
}

func (f fakeProc) write(name, text string) {
	f.t.Helper()
	path := filepath.Join(f.root, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		f.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		f.t.Fatal(err)
	}
}

func (f fakeProc) remove(name string) {
	f.t.Helper()
	if err := os.RemoveAll(filepath.Join(f.root, name)); err != nil {
		f.t.Fatal(err)
	}
}

// job returns the tree of a process.
func (f fakeProc) job(pid int) Job {
	f.t.Helper()
	collector := Collector{ProcRoot: f.root}
	sample, err := collector.Collect(Tree(pid))
	if err != nil {
		f.t.Fatal(err)
	}
	return Derive(sample).Jobs[0]
}

// entry returns an smaps entry of the given size. file is the rest of the header line after the permissions, and each
// figure is like "Pss 4".
func entry(kibibytes int, permissions, file string, figures ...string) string {
	const start = 0x7f0000000000
	text := fmt.Sprintf("%x-%x %s %s\n", start, start+kibibytes*kib, permissions, file)
	for _, figure := range figures {
		text += strings.Replace(figure, " ", ":    ", 1) + " kB\n"
	}
	return text + "VmFlags: rd wr\n"
}

func heap(kibibytes int) string {
	n := fmt.Sprint(kibibytes)
	return entry(kibibytes, "rw-p", "0 00:00 0", "Rss "+n, "Pss "+n, "Private_Dirty "+n, "Anonymous "+n)
}

// siblings returns processes 10, 11, ..., of which 10 is the others' parent.
func siblings(n int, smaps string) []fakeProcess {
	processes := []fakeProcess{{pid: 10, smaps: smaps}}
	for i := 1; i < n; i++ {
		processes = append(processes, fakeProcess{pid: 10 + i, parent: 10, smaps: smaps})
	}
	return processes
}

func wantFigure(t *testing.T, name string, got *int64, want int64) {
	t.Helper()
	if got == nil {
		t.Errorf("%s is unknown, want %d", name, want)
	} else if *got != want {
		t.Errorf("%s = %d, want %d", name, *got, want)
	}
}
