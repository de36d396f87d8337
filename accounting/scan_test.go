package accounting

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRollupAgreesWithEachMapping(t *testing.T) {
	// The shell fills a heap, and forks a child that shares it.
	shell := exec.Command("sh", "-c", `x=$(head -c 4000000 /dev/zero | tr '\0' x); (echo; read y); read y`)
	input, output := must(shell.StdinPipe()), must(shell.StdoutPipe())
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = input.Close()
		_ = shell.Wait()
	}()
	must(output.Read(make([]byte, 1)))

	r := must(newScan("/proc", "")).readers[0]
	var fast, full *process
	// Other programs that start and exit change this process's share of the libraries. So the test passes as soon as
	// one round of readings agrees.
	for range 1000 {
		fast, full = newProcess(shell.Process.Pid), newProcess(shell.Process.Pid)
		again, mappings := newProcess(full.PID), int64(0)
		if err := errors.Join(r.readMappings(fast), r.readEachMapping(full, "smaps"), r.readMappings(again),
			r.scanFile(full, "maps", func(*mapping) { mappings++ })); err != nil {
			t.Fatal(err)
		}
		// The kernel rounds each mapping's PSS down to a KiB.
		near := func(a, b int64) bool { return max(a-b, b-a) <= mappings*kib }
		if fast.Own == again.Own && fast.Own.Private > mib && near(fast.PSS, full.PSS) && near(fast.Own.Private, full.Own.Private) &&
			near(fast.Own.Need(), full.Own.Need()) && near(fast.Own.CleanFiles, full.Own.CleanFiles) {
			return
		}
	}
	t.Errorf("the rollup gives %+v, and smaps %+v", fast.Own, full.Own)
}

func TestRollupIsUsedOnlyWhenItsSumsAreEnough(t *testing.T) {
	untouched := entry(8, "rw-s", "0 00:1b 5 /dev/shm/w")
	for name, c := range map[string]struct {
		smaps   string
		figures []string
		private int64
	}{
		"no segment":           {heap(8), []string{"Pss_Anon 12", "Pss_Dirty 12"}, 12},
		"an untouched segment": {heap(8) + untouched, []string{"Pss_Anon 12", "Pss_Dirty 12"}, 8},
		"a segment just made":  {heap(8), []string{"Pss_Anon 8", "Pss_Dirty 12", "Pss_Shmem 4"}, 8},
		"an old kernel":        {heap(8), []string{"Pss_Anon 12"}, 8},
	} {
		f := newFakeProc(t, siblings(1, c.smaps)...)
		f.write("10/smaps_rollup", entry(16, "---p", "0 00:00 0 [rollup]", append(c.figures, "Rss 12", "Pss 12")...))
		wantFigure(t, name, f.job(10).Need, c.private*kib)
	}
}

func TestManyProcessesAreEachCountedOnce(t *testing.T) {
	const count = 5*batch + 3
	shared := entry(count*4, "rw-s", "0 00:1b 5 /dev/shm/w", fmt.Sprint("Rss ", count*4), "Pss 4")
	wantFigure(t, "need", newFakeProc(t, siblings(count, heap(8)+shared)...).job(10).Need, count*12*kib)
}

// restart makes a pid belong to a new process, by giving it a later start time.
func (f fakeProc) restart(pid int) {
	name := fmt.Sprint(pid, "/stat")
	f.write(name, strings.Replace(string(must(os.ReadFile(filepath.Join(f.root, name)))), fmt.Sprintf(" %d 4096 ", pid), " 999 4096 ", 1))
}

// duringScan calls change when a scan opens a process's smaps, and then lets the scan read the given text.
func (f fakeProc) duringScan(pid int, smaps string, change func()) {
	name := fmt.Sprint(pid, "/smaps")
	f.remove(name)
	if err := unix.Mkfifo(filepath.Join(f.root, name), 0o600); err != nil {
		f.t.Fatal(err)
	}
	go func() {
		pipe := must(os.OpenFile(filepath.Join(f.root, name), os.O_WRONLY, 0)) // returns once the scan opens the file
		defer pipe.Close()
		change()
		must(pipe.WriteString(smaps))
	}()
}

func TestPidReusedDuringAScanIsLeftOut(t *testing.T) {
	f := newFakeProc(t, siblings(2, heap(100))...)
	f.duringScan(11, heap(5000), func() { f.restart(11) })
	wantFigure(t, "need", f.job(10).Need, 100*kib)
}

func TestScanRecordsWhatAProcessFreesMeanwhile(t *testing.T) {
	f := newFakeProc(t, fakeProcess{pid: 10, status: "RssAnon:\t100 kB\nRssShmem:\t50 kB\n"})
	f.duringScan(10, heap(100), func() { f.write("10/status", "RssAnon:\t60 kB\nRssShmem:\t20 kB\n") })
	collector := Collector{ProcRoot: f.root}
	if p := must(collector.Collect(Tree(10))).Processes[0]; p.Released != 40*kib || p.SharedDrift != 30*kib {
		t.Errorf("got %+v", p)
	}
}

func TestPidReusedBetweenScansIsNotFollowed(t *testing.T) {
	f := newFakeProc(t, siblings(2, heap(100))...)
	collector := Collector{ProcRoot: f.root}
	must(collector.Collect(Tree(10)))
	f.restart(10)
	if _, err := collector.Collect(Tree(10)); !errors.Is(err, ErrNoProcess) {
		t.Errorf("got %v", err)
	}
	// The new process with that pid does not inherit the old one's children either.
	wantFigure(t, "need", f.job(10).Need, 100*kib)
}

func sharedFile(t *testing.T) *os.File {
	file := must(os.CreateTemp("/dev/shm", "leftover"))
	t.Cleanup(func() { _, _ = file.Close(), os.Remove(file.Name()) })
	return file
}

func TestLeftovers(t *testing.T) {
	file := sharedFile(t)
	must(file.Write(make([]byte, mib)))
	shmid := must(unix.SysvShmGet(unix.IPC_PRIVATE, mib, 0o600))
	defer func() { must(unix.SysvShmCtl(shmid, unix.IPC_RMID, nil)) }()
	attached := must(unix.SysvShmAttach(shmid, 0, 0))
	copy(attached, make([]byte, mib))

	ours := func(scope Scope) []Segment {
		return slices.DeleteFunc(Derive(must(new(Collector).Collect(scope))).Leftovers, func(s Segment) bool {
			return s.Name != file.Name() && s.Name != fmt.Sprint("shmid ", shmid)
		})
	}
	if held := ours(Node()); len(held) != 0 {
		t.Errorf("held segments are left over: %+v", held)
	}
	if err := errors.Join(file.Close(), unix.SysvShmDetach(attached)); err != nil {
		t.Fatal(err)
	}
	left := ours(Node())
	if len(left) != 2 || left[0].Resident != mib || left[1].Resident != mib || left[0].Owner == "" || !left[1].Orphan {
		t.Errorf("got %+v", left)
	}
	if others := ours(Node().OfUser(os.Getuid() + 1)); len(others) != 0 {
		t.Errorf("another user has %+v", others)
	}
}

func TestFileIsAnOrphanOnlyIfEveryProcessWasRead(t *testing.T) {
	file := sharedFile(t)
	r := must(newScan("/proc", "")).readers[0]
	for _, c := range []struct {
		unreadable         string
		allVisible, orphan bool
	}{{"", true, true}, {"", false, false}, {"denied", true, false}} {
		listed := slices.DeleteFunc(r.listSegments(), func(l Leftover) bool { return l.Name != file.Name() })
		if got := r.leftovers(listed, []ProcessSample{{Unreadable: c.unreadable}}, Node(), c.allVisible); got[0].Orphan != c.orphan {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
