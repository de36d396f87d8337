//go:build system

package slurm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// recipe returns the first block of shell on the page that has some text in it.
func recipe(t *testing.T, text string) string {
	t.Helper()
	return manual.Recipe(t, inRepository("docs/slurm.md"), text)
}

type request struct {
	Requested       int64  `json:"requested_bytes"`
	Suggested       string `json:"suggested_mem"`
	SuggestedPerCPU string `json:"suggested_mem_per_cpu"`
}

type report struct {
	request
	Components []struct {
		Requested int64  `json:"requested_bytes"`
		Suggested string `json:"mem"`
	} `json:"components"`
	Peak     int64 `json:"peak_bytes"`
	CutShort bool  `json:"cut_short"`
	Complete bool  `json:"complete"`
	Nodes    []struct {
		Name string `json:"name"`
		Peak int64  `json:"peak_bytes"`
	} `json:"nodes"`
}

func readReport(t *testing.T) report {
	t.Helper()
	return readNamedReport(t, "memory.json")
}

func readNamedReport(t *testing.T, name string) (r report) {
	t.Helper()
	harness.Check(t, json.Unmarshal([]byte(read(t, home+"/"+name)), &r))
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

	second := submit(t, recipe(t, "suggested_mem"))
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
