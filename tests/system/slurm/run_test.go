//go:build system

package slurm

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// wantSuggestion checks that a suggestion covers the need, and does not exceed it by much.
func wantSuggestion(t *testing.T, suggested string, needMiB int64) {
	t.Helper()
	bytes, err := size.Parse(suggested)
	if err != nil || bytes < needMiB*size.MiB || bytes > (needMiB*13/10+96)*size.MiB {
		t.Errorf("a need of %d MiB was told %q", needMiB, suggested)
	}
}

// awaitReport waits until the report on a running command has reached a state.
func awaitReport(t *testing.T, what string, reached func(report) bool) {
	t.Helper()
	harness.Eventually(t, "the report has "+what, func() bool {
		time.Sleep(200 * time.Millisecond)
		var r report
		text, err := os.ReadFile(home + "/memory.json")
		return err == nil && json.Unmarshal(text, &r) == nil && reached(r)
	})
}

// One task leaves closed files in tmpfs, before and in the command. The other has its peak before the command.
func testWholeJob(t *testing.T) {
	write(t, "job.sh", `#!/bin/sh -e
#SBATCH --cpus-per-task=2 --mem-per-cpu=250M --job-name=../a
exec >>slurm-$SLURM_ARRAY_JOB_ID.out 2>&1
run="shmtop run --report %x-%A-%2a-%j.json --"
if [ $SLURM_ARRAY_TASK_ID = 1 ]; then
	fallocate -l 96M /dev/shm/before
	$run fallocate -l 64M /dev/shm/during
	rm /dev/shm/before /dev/shm/during
else
	`+taking(160, ".")+`
	$run true
fi`)
	array := submit(t, "sbatch --array=1-2 job.sh")
	for index := 1; index <= 2; index++ {
		task := job{t, fmt.Sprint(array.id, "_", index)}
		task.wantEnd("COMPLETED")
		r := readNamedReport(t, fmt.Sprintf(".._a-%s-%02d-%s.json", array.id, index, task.field("%A")))
		wantSuggestion(t, r.Suggested, 160)
		if r.Requested != 500*size.MiB || r.SuggestedPerCPU == "" {
			t.Fatalf("got %+v", r)
		}
		wantSuggestion(t, r.SuggestedPerCPU, 80)
		harness.WantText(t, array.output(), "--mem-per-cpu="+r.SuggestedPerCPU)
		submit(t, fmt.Sprintf("sbatch --array=%d --mem-per-cpu=%s job.sh", index, r.SuggestedPerCPU)).wantEnd("COMPLETED")
	}
}

var notedPeak = regexp.MustCompile(`\[shmtop peak=(\d+)M`)

// testEndedEarly ends a job by scancel, which sends TERM as a time limit does, or kills its shmtop run.
func testEndedEarly(nodes int, kill bool) func(*testing.T) {
	return func(t *testing.T) {
		const needMiB = 96
		removeReport(t)
		work := taking(needMiB, "never")
		if nodes > 1 {
			work = "srun -N1 -n1 -w n2 " + work
		}
		write(t, "job.sh", "#!/bin/sh\nshmtop run --report memory.json --slurm-comment -- "+work+"\n")
		j := submit(t, fmt.Sprintf("sbatch -N%d --mem=300M job.sh", nodes))
		noted := func() bool {
			peak := notedPeak.FindStringSubmatch(j.field("%k"))
			if peak == nil {
				return false
			}
			mebibytes, err := strconv.Atoi(peak[1])
			return err == nil && mebibytes >= needMiB
		}
		awaitReport(t, "the peak so far", func(r report) bool { return r.Peak >= needMiB*size.MiB })
		harness.Eventually(t, "the comment has the peak so far", noted)
		if kill {
			found := harness.Succeed(t, []string{"pgrep", "-u", guest.User, "-f", "^shmtop run "})
			pid, err := strconv.Atoi(strings.TrimSpace(found.Stdout))
			harness.Check(t, err)
			harness.Check(t, syscall.Kill(pid, syscall.SIGKILL))
		} else {
			shell(t, "scancel "+j.id)
		}
		j.wantEnd("FAILED")
		if r := readReport(t); r.Peak < needMiB*size.MiB || !r.CutShort || r.Suggested != "" || !noted() {
			t.Errorf("got %+v, and the comment %q", r, j.field("%k"))
		}
		if !kill {
			harness.WantText(t, j.output(), "shmtop: peak memory", "cut short")
		}
	}
}

func testOutOfMemory(t *testing.T) {
	removeReport(t)
	write(t, "job.sh", "#!/bin/sh\n#SBATCH --mem=100M\nshmtop run --report memory.json -- "+taking(200, ".")+"\n")
	j := submit(t, "sbatch job.sh")
	j.wantEnd("OUT_OF_MEMORY")
	// Now and then the kernel takes shmtop as a second victim, and the shell then prints "Killed". Such a run shows nothing.
	for retries := 0; retries < 3 && strings.HasPrefix(j.output(), "Killed\n"); retries++ {
		j = submit(t, "sbatch job.sh")
		j.wantEnd("OUT_OF_MEMORY")
	}
	harness.WantText(t, j.output(), "ran out of memory")
	if r := readReport(t); r.Suggested != "" || r.SuggestedPerCPU != "" || !r.CutShort {
		t.Errorf("got %+v", r)
	}

	// A recipe may submit nothing, or the script as it stands, but must give sbatch no empty value or null.
	for _, key := range []string{"suggested_mem", "suggested_mem_per_cpu"} {
		lines := `sbatch() { echo "sbatch $* "; }; ` + recipe(t, key)
		result := harness.Run(t, guest.AsUser([]string{"sh", "-c", "cd; " + lines}))
		if strings.Contains(result.Stdout, "--mem") {
			t.Errorf("without %s, the recipe ran %s", key, result.Stdout)
		}
	}
}

func testHeterogeneousJob(t *testing.T) {
	removeReport(t)
	write(t, "job.sh", `#!/bin/sh
#SBATCH -w n1 --mem=200M
#SBATCH hetjob
#SBATCH -w n2 --mem=400M
shmtop run --report memory.json --slurm-comment -- srun `+taking(8, ".")+" : "+taking(200, "."))
	j := submit(t, "sbatch job.sh")
	first, second := job{t, j.id + "+0"}, job{t, j.id + "+1"}
	first.wantEnd("COMPLETED")
	r := readReport(t)
	if !r.Complete || r.Peak < 200*size.MiB || len(r.Components) != 2 {
		t.Fatalf("got %+v", r)
	}
	for i, want := range []struct{ need, requested int64 }{{8, 200}, {200, 400}} {
		wantSuggestion(t, r.Components[i].Suggested, want.need)
		if r.Components[i].Requested != want.requested*size.MiB {
			t.Errorf("component %d: got %+v", i, r.Components[i])
		}
	}
	harness.WantText(t, first.field("%k"), "[shmtop peak=")
	if comment := second.field("%k"); comment != "(null)" {
		t.Errorf("the second component's comment is %q", comment)
	}
}

// The script inherits the variables of a step with two tasks, and its process has the pid that Slurm gives as a task's.
func testSubmittedFromAStep(t *testing.T) {
	removeReport(t)
	write(t, "job.sh", "#!/bin/sh\nexec shmtop run --report memory.json -- srun -N1 -n1 -w n2 "+taking(96, ".")+"\n")
	submit(t, `srun -N1 -n2 sh -c '[ $SLURM_PROCID = 0 ] || sbatch -N2 --mem=300M job.sh'`).wantEnd("COMPLETED")
	r := readReport(t)
	wantSuggestion(t, r.Suggested, 96)
	if !r.Complete || len(r.Nodes) != 2 {
		t.Errorf("got %+v", r)
	}
}

// Three ranks share a table. Slurm kills them in an allocation that they fit, but not in the one that is suggested.
func testOverMemoryKill(t *testing.T) {
	wantDiagnosis(t, "shmtop doctor", "; scontrol show config; N times; N times")
	removeReport(t)
	start := func(memory, prefix, release string) job {
		return submit(t, "sbatch -N1 -n3 --mem="+memory+` --wrap "`+prefix+holding(tableBytes/size.MiB, release)+`"`)
	}
	fits := start("176M", "", "never")
	fits.wantEnd("FAILED")
	harness.WantText(t, fits.output(), "exceeded memory limit")

	measured := start("1000M", "shmtop run --report memory.json -- ", "measured")
	measured.awaitOutput("holding", 3)
	write(t, "measured", "")
	measured.wantEnd("COMPLETED")
	harness.WantText(t, measured.output(), "OverMemoryKill")

	again := start(readReport(t).Suggested, "", "polled")
	again.awaitOutput("holding", 3)
	harness.Eventually(t, "Slurm has added up the ranks", func() bool {
		if strings.Contains(again.output(), "exceeded memory limit") {
			t.Fatal("Slurm killed the job in the allocation that was suggested")
		}
		polled := harness.Run(t, []string{"sstat", "--noheader", "--parsable2", "--noconvert", "--format=TRESUsageInTot", "-j", again.id + ".0"})
		_, memory, _ := strings.Cut(polled.Stdout, ",mem=")
		memory, _, _ = strings.Cut(memory, ",")
		bytes, err := size.Parse(memory)
		return err == nil && bytes >= 3*tableBytes
	})
	write(t, "polled", "")
	again.wantEnd("COMPLETED")
}
