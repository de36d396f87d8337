package shmtop_test

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestSegmentsAreListedOnceWithTheirHolders(t *testing.T) {
	held, left := fileInMemory(t, 3*mib), fileInMemory(t, 2*mib)
	var pids []int
	for _, id := range []string{"c", "d"} {
		p := harness.Start(t, harness.Program("hold", "open file", "0", held), fmt.Sprint(jobenv.Job, "=", id, os.Getpid()))
		p.AwaitOutput("ready", 1)
		pids = append(pids, p.Pid)
	}
	type listed struct {
		accounting.Segment
		Jobs []string
	}
	named := map[string][]listed{}
	for _, s := range decode[struct{ Segments []listed }](t, harness.Succeed(t, shmtop(t, "segments", "--json")).Stdout).Segments {
		named[s.Name] = append(named[s.Name], s)
	}
	if s := named[held]; len(s) != 1 || s[0].Resident != 3*mib || s[0].Orphan || len(s[0].Jobs) != 2 ||
		len(s[0].Holders) != 2 || !slices.Contains(s[0].Holders, pids[0]) || !slices.Contains(s[0].Holders, pids[1]) {
		t.Errorf("the held file is %+v", s)
	}
	if s := named[left]; len(s) != 1 || s[0].Resident != 2*mib || len(s[0].Jobs) != 0 {
		t.Errorf("the file that nobody holds is %+v", s)
	}
	lines := strings.Split(harness.Succeed(t, shmtop(t, "segments")).Stdout, "\n")
	if !slices.ContainsFunc(lines, func(line string) bool {
		// Whether the file is marked as an orphan depends on which processes this user may read.
		return strings.HasSuffix(line, left) && (strings.Contains(line, "ORPHAN") || strings.Contains(line, "none seen"))
	}) {
		t.Errorf("%s is not marked in %q", left, lines)
	}
}

func TestCleanRemovesOnlyOurStaleFiles(t *testing.T) {
	foreign, liveName := fileInMemory(t, mib), fmt.Sprint("clean-live-", os.Getpid())
	live, err := shm.CreateNamed(liveName, 1)
	harness.Check(t, err)
	defer live.Close()
	info, err := os.Stat("/dev/shm/" + liveName)
	harness.Check(t, err)
	prefix := fmt.Sprint("/dev/shm/clean-stale-", os.Getpid())
	stale, shown := prefix+"\n\x1b[2J", prefix+`\n\x1b[2J (1 MiB)`
	t.Cleanup(func() { _ = os.Remove(stale) })

	// Any launch command on this machine also removes stale files, and may do so first.
	reports := func(want string, remains bool, arguments ...string) func() bool {
		return func() bool {
			harness.Check(t, os.WriteFile(stale, make([]byte, mib), info.Mode()&(fs.ModePerm|fs.ModeSticky)))
			text := harness.Succeed(t, shmtop(t, arguments...)).Stdout
			_, err := os.Stat(stale)
			return strings.Contains(text, want) && (err == nil) == remains
		}
	}
	harness.Eventually(t, "a dry run lists the file and leaves it", reports("Would remove "+shown, true, "clean", "--dry-run"))
	harness.Eventually(t, "clean removes the file", reports("Removed "+shown, false, "clean"))
	for _, path := range []string{foreign, "/dev/shm/" + liveName} {
		if _, err := os.Stat(path); err != nil {
			t.Error(err)
		}
	}
}
