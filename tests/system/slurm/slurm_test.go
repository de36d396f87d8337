//go:build system

// Package slurm runs the recipes of docs/slurm.md, and shmtop guard, under a real Slurm with two nodes.
package slurm

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// pageMark puts the page's path at the end of PATH, which the guest inherits.
const pageMark = ":page="

func TestUnderSlurm(t *testing.T) {
	if !strings.Contains(os.Getenv("PATH"), pageMark) {
		t.Setenv("PATH", os.Getenv("PATH")+pageMark+filepath.Join(harness.Root(t), "docs/slurm.md"))
	}
	commands := []string{"cmd/launch", "cmd/shmtop", "examples/table"}
	if !guest.Enter(t, guest.Options{Commands: commands, Slurm: true}) {
		return
	}
	t.Setenv("PATH", filepath.Dir(harness.Binary(t, "cmd/shmtop"))+":"+os.Getenv("PATH"))
	write(t, "data.bin", "")
	harness.Check(t, os.Truncate(home+"/data.bin", tableBytes))

	t.Run("measure and resubmit", testMeasureAndResubmit)
	t.Run("launch", testLaunch)
	t.Run("inside srun", testInsideSrun)
	t.Run("unseen node", testUnseenNode)
	t.Run("limit", testLimit)
	t.Run("doctor and shmtop limit", testDoctorAndLimit)
	t.Run("OverMemoryKill", testOverMemoryKill)
	t.Run("doctor on OverMemoryKill", testDoctorOnOverMemoryKill)
	t.Run("guard", testGuard)
	t.Run("guard unit", testGuardUnit)
}

// recipe returns the first block of shell on the page that has some text in it.
func recipe(t *testing.T, text string) string {
	t.Helper()
	return manual.Recipe(t, inRepository("docs/slurm.md"), text)
}

type report struct {
	Peak      int64  `json:"peak_bytes"`
	Suggested string `json:"suggested_mem"`
	Complete  bool   `json:"complete"`
	Nodes     []struct {
		Name string `json:"name"`
		Peak int64  `json:"peak_bytes"`
	} `json:"nodes"`
}

func readReport(t *testing.T) (r report) {
	t.Helper()
	harness.Check(t, json.Unmarshal([]byte(read(t, home+"/memory.json")), &r))
	return r
}

func removeReport(t *testing.T) { harness.Check(t, os.RemoveAll(home+"/memory.json")) }

func wantOneCopyOnEachNode(t *testing.T) report {
	t.Helper()
	r := readReport(t)
	if len(r.Nodes) != 2 || !r.Complete || r.Suggested == "" {
		t.Fatalf("got %+v", r)
	}
	for _, node := range r.Nodes {
		if node.Peak < tableBytes || node.Peak >= 2*tableBytes {
			t.Errorf("%s peaked at %s, with a table of %s", node.Name, size.Format(node.Peak), size.Format(tableBytes))
		}
	}
	return r
}

func testMeasureAndResubmit(t *testing.T) {
	write(t, "job.sh", recipe(t, "--slurm-comment"))
	first := submit(t, "sbatch --comment='run 7, \"mine\" [shmtop peak=1M]' job.sh")
	first.wantEnd("COMPLETED")
	r := wantOneCopyOnEachNode(t)
	want := fmt.Sprintf("run 7, \"mine\" [shmtop peak=%dM suggested_mem=%s]\n", (r.Peak+size.MiB-1)/size.MiB, r.Suggested)
	if got := shell(t, recipe(t, "squeue "), "job="+first.id).Stdout; got != want {
		t.Errorf("the comment is %q, want %q", got, want)
	}

	second := submit(t, recipe(t, "sbatch --mem="))
	second.wantEnd("COMPLETED")
	harness.WantText(t, second.output(), "All 6 ranks read every byte")
	if asked, err := size.Parse(second.field("%m")); err != nil || asked >= 3*tableBytes {
		t.Errorf("it ran with room for a copy per rank: %d (%v)", asked, err)
	}
}

func testLaunch(t *testing.T) {
	removeReport(t)
	write(t, "job.sh", recipe(t, "-- launch "))
	submit(t, "sbatch job.sh").wantEnd("COMPLETED")
	wantOneCopyOnEachNode(t)
}

func testInsideSrun(t *testing.T) {
	removeReport(t)
	summary := shell(t, recipe(t, "srun --nodes=")).Stderr
	wantOneCopyOnEachNode(t)
	if strings.Count(summary, "--mem=") != 1 {
		t.Errorf("want one suggestion:\n%s", summary)
	}
}

// A shmtop that deletes itself is missing on the other node.
func testUnseenNode(t *testing.T) {
	removeReport(t)
	j := submit(t, `sbatch -N2 --wrap 'cp "$(command -v shmtop)" gone; exec 3<gone; rm gone; /dev/fd/3 run --report memory.json true'`)
	j.wantEnd("COMPLETED")
	harness.WantText(t, j.output(), "could not see n2")
	if r := readReport(t); r.Complete || r.Suggested != "" {
		t.Errorf("got %+v", r)
	}
}

func testLimit(t *testing.T) {
	script := recipe(t, "--limit ")
	write(t, "job.sh", script)
	submit(t, "sbatch job.sh").wantEnd("COMPLETED")

	// Only the other node goes over.
	j := submit(t, `sbatch -N2 --mem=800M --wrap "shmtop run --limit 64M -- `+
		strings.Replace(holding(96, "never"), "srun", "srun -N1 -n1 -w n2", 1)+`; echo status \$?"`)
	j.wantEnd("COMPLETED")
	harness.WantText(t, j.output(), "n2: warning: needs", "stopped     at", "memfd segment", "status 1")
}

// sharers has three ranks on each node, whose sum of RSS is far over an allocation that one copy fits.
func sharers(t *testing.T) job {
	return submit(t, `sbatch --nodes=2 --ntasks-per-node=3 --mem=176M --wrap "`+holding(tableBytes/size.MiB, "release")+`"`)
}

const linuxGatherer = "JobAcctGatherType=jobacct_gather/linux\n"

func testOverMemoryKill(t *testing.T) {
	restartNodes(t, linuxGatherer+"JobAcctGatherParams=OverMemoryKill\n")
	j := sharers(t)
	j.wantEnd("FAILED")
	harness.WantText(t, j.output(), "exceeded memory limit")
}

func testGuard(t *testing.T) {
	restartNodes(t, linuxGatherer)
	guard := harness.Start(t, []string{"shmtop", "guard", "--slurm"})
	defer func() { t.Log(guard.Stderr()) }()
	fits := sharers(t)
	harness.Eventually(t, "all ranks hold the table", func() bool { return strings.Count(fits.output(), "holding") == 6 })

	// A user who has been given a cgroup imitates that job's in it, with enough memory to put the job over.
	const given = "/sys/fs/cgroup/given"
	harness.Check(t, os.Mkdir(given, 0o755))
	harness.Check(t, os.Chown(given, guest.UID, guest.UID))
	imitation := given + "/n1_slurmstepd.scope/job_" + fits.id
	shell(t, "mkdir -p "+imitation)
	harness.Start(t, append([]string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, imitation + "/cgroup.procs"},
		guest.AsUser(harness.Program("hold", "96", "never"))...)).AwaitOutput("holding", 1)

	// Another job's owner claims a larger allocation in its name and environment.
	forged := "x\n     Nodes=n[1-2] CPU_IDs=0 Mem=1700 GRES=\n"
	overruns := submit(t, `sbatch --mem=64M --job-name='`+forged+`' --wrap "SLURM_MEM_PER_NODE=1700 `+
		strings.Replace(holding(96, "never"), "srun", "srun --mem=0", 1)+`"`)
	overruns.wantEnd("FAILED")
	harness.WantText(t, guard.Stderr(), "over its limit of 64 MiB: memfd segment", "sending TERM",
		"slurm:"+fits.id+"@n1: guarding, with an allocation of 176 MiB", "slurm:"+fits.id+"@n2: guarding")
	harness.WantText(t, overruns.output(), "shmtop guard:")

	// The readings that stopped the one job covered the other too.
	write(t, "release", "")
	fits.wantEnd("COMPLETED")
	if strings.Count(guard.Stderr(), "warning") != 1 {
		t.Error("the job that fits was warned")
	}
}
