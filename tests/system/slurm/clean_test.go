//go:build system

package slurm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

const (
	epilog          = "/run/epilog"
	withEpilog site = noLimits + "Epilog=" + epilog + "\n"
)

func testClean(t *testing.T) {
	harness.Check(t, os.WriteFile(epilog, []byte("#!/bin/sh\n"), 0o755))
	harness.Succeed(t, []string{"install", harness.Binary(t, "cmd/shmtop"), "/usr/local/bin/"})
	recorder := harness.Start(t, []string{"shmtop", "serve", "--record", "/var/lib/shmtop", "--listen", "0"})
	t.Cleanup(func() { t.Log(recorder.Stderr()) })
	awaitLog(t, recorder, "serving")

	// The sizes add up to the first job's total in only one way.
	write(t, "leave.sh", `#!/bin/sh
mkdir /dev/shm/dir
fallocate -l 3M /dev/shm/closed
fallocate -l 6M /dev/shm/dir/file
perl -e 'for (24<<20, 48<<20) { $id = shmget(0, $_, 0600); shmwrite($id, "", 0, $_); print 0+$id, " " }'
echo written
exec sleep 600`)
	first := submit(t, "sbatch -w n1 leave.sh")
	second := submit(t, `sbatch -w n1 --wrap 'fallocate -l 12M /dev/shm/second; echo written; exec sleep 600'`)
	for _, j := range []job{first, second} {
		j.awaitOutput("written", 1)
		harness.Eventually(t, "job "+j.id+" has a record with its owner", func() bool {
			var report struct{ Jobs []struct{ User string } }
			err := json.Unmarshal([]byte(harness.Run(t, []string{"shmtop", "report", "--json", j.id}).Stdout), &report)
			return err == nil && len(report.Jobs) == 1 && report.Jobs[0].User == guest.User
		})
	}
	var detached, held int
	_, err := fmt.Sscan(first.output(), &detached, &held)
	harness.Check(t, err)
	pages, err := unix.SysvShmAttach(held, 0, 0)
	harness.Check(t, err)

	clean := []string{"shmtop", "clean", "--job", first.id}
	harness.WantText(t, harness.Run(t, clean).Stderr, "job "+first.id+" still runs")
	harness.Succeed(t, []string{"scancel", first.id})
	harness.WantText(t, shell(t, "shmtop clean --dry-run --job "+first.id).Stdout, "Would remove /dev/shm/closed (3 MiB)", "Would remove /dev/shm/dir/file")
	harness.WantText(t, harness.Run(t, append([]string{"runuser", "-u", "nobody", "--"}, clean...)).Stderr, "belongs to "+guest.User)
	shell(t, "mv /dev/shm/dir /dev/shm/moved; ln -s moved /dev/shm/dir")
	cleaned := harness.Succeed(t, clean).Stdout
	t.Log(cleaned)
	harness.WantText(t, cleaned, "Removed /dev/shm/closed", fmt.Sprint("Removed System V segment ", detached, " (24 MiB)"),
		fmt.Sprint("Kept System V segment ", held, " (48 MiB): a process holds it"), "Kept /dev/shm/dir/file")
	for name, want := range map[string]bool{"closed": false, "moved/file": true, "second": true} {
		if _, err := os.Stat("/dev/shm/" + name); (err == nil) != want {
			t.Errorf("%s exists: %v", name, err == nil)
		}
	}
	harness.Check(t, unix.SysvShmDetach(pages))
	harness.WantText(t, shell(t, strings.Join(clean, " ")).Stdout, fmt.Sprint("Removed System V segment ", held), "Already gone: /dev/shm/closed")

	harness.Check(t, os.WriteFile(epilog, []byte(manual.Recipe(t, inRepository("docs/clean.md"), "$SLURM_JOB_ID")), 0o755))
	harness.Succeed(t, []string{"scancel", second.id})
	awaitIdleNodes(t, 2)
	if _, err := os.Stat("/dev/shm/second"); err == nil {
		t.Errorf("the Epilog has left the second job's file:\n%s", harness.Run(t, []string{"shmtop", "clean", "--job", second.id}).Stdout)
	}
	harness.Check(t, os.WriteFile(epilog, []byte("#!/bin/sh\n"), 0o755))
	shell(t, "rm -r /dev/shm/dir /dev/shm/moved")
}
