//go:build system

package slurm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// installMail makes the recipe of docs/reports.md Slurm's MailProg, with a mail command that saves each message in a file. It returns
// a function that waits for the message to a recipient.
func installMail(t *testing.T) func(recipient string) string {
	t.Helper()
	const mailProg = "/run/slurm/mail" // as in the guest's slurm.conf
	install := func(path, script string) {
		harness.Check(t, os.RemoveAll(path))
		harness.Check(t, os.WriteFile(path, []byte(script), 0o755))
	}
	inbox := t.TempDir()
	install(mailProg, manual.Recipe(t, inRepository("docs/reports.md"), "shmtop-mail"))
	install("/usr/local/bin/mail", "#!/bin/sh\ncd "+inbox+`; { echo "$2"; cat; } >"$3.part"; mv "$3.part" "$3"`)
	install("/usr/local/bin/shmtop", "#!/bin/sh\nexec "+harness.Binary(t, "cmd/shmtop")+` "$@"`)
	return func(recipient string) string {
		var message []byte
		harness.Eventually(t, "mail for "+recipient+" arrives", func() bool {
			time.Sleep(200 * time.Millisecond)
			message, _ = os.ReadFile(inbox + "/" + recipient) // none until it arrives
			return len(message) > 0
		})
		t.Logf("the mail for %s:\n%s", recipient, message)
		return string(message)
	}
}

func testReportAndMail(t *testing.T) {
	awaitMail := installMail(t)
	harness.Start(t, []string{"shmtop", "serve", "--record", "/var/lib/shmtop", "--listen", "127.0.0.1:" + harness.FreePort(t)})
	const done = home + "/reported"
	j := submit(t, `sbatch -N2 --mem=400M --mail-type=END --mail-user=job --wrap "srun `+taking(48, done)+`"`)
	array := submit(t, `sbatch --array=0-1 --mem=200M --mail-type=END --mail-user=array `+
		`--wrap "until [ -e `+done+` ]; do sleep 1; done; exit \$SLURM_ARRAY_TASK_ID"`)
	j.awaitOutput("holding", 2)
	harness.Eventually(t, "the report shows the jobs running", func() bool {
		time.Sleep(time.Second)
		text := harness.Run(t, []string{"shmtop", "report", j.id, array.id}).Stdout
		return strings.Contains(text, "RUNNING  2 nodes") && strings.Contains(text, "  n2 ") && strings.Contains(text, "2 running")
	})
	write(t, "reported", "")

	harness.WantText(t, awaitMail("job"), "Job "+j.id+"  COMPLETED  2 nodes", "asked for 400 MiB a node, needed ", "; Slurm recorded ")
	harness.WantText(t, awaitMail("array"), "Array "+array.id+"  2 tasks recorded", "median", "FAILED")
	wantSlurmsFigures(t, j)

	// A site without a database has only the controller.
	alone := shell(t, `mkdir alone; ln -s /usr/bin/squeue "$(command -v shmtop)" alone; PATH=$PWD/alone; shmtop report `+array.id+"_1")
	harness.WantText(t, alone.Stdout, "FAILED", "next time: no suggestion", "it failed")
}

// wantSlurmsFigures compares the report on a job of one step with what sacct prints for that step.
func wantSlurmsFigures(t *testing.T, j job) {
	t.Helper()
	var got struct {
		Jobs []struct {
			MaxRSS int64 `json:"slurm_max_rss_bytes"`
			Total  int64 `json:"slurm_total_bytes"`
		}
	}
	harness.Check(t, json.Unmarshal([]byte(shell(t, "shmtop report --json "+j.id).Stdout), &got))
	listed := shell(t, "sacct --noheader --parsable2 --units=K --format=MaxRSS,TRESUsageInTot --jobs="+j.id+".0").Stdout
	t.Log(listed, got)
	harness.WantText(t, listed, fmt.Sprintf("%dK|", got.Jobs[0].MaxRSS/size.KiB), fmt.Sprintf(",mem=%dK,", got.Jobs[0].Total/size.KiB))
}
