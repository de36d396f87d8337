//go:build system

package slurm

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/manual"
)

// taskMebibytes is what each job of these checks takes.
const taskMebibytes = 32

// steadyTask holds its memory until a file exists. It lasts a second longer, since a job that is shorter than that, or that ends
// while it grows, is not measured in full.
func steadyTask(until string) string { return taking(taskMebibytes, until) + "; sleep 1" }

// recording is a recorder that runs for one check, with a directory of its own.
type recording struct {
	t *testing.T
	// env makes commands read the directory.
	env, address string
}

func startRecording(t *testing.T, dir string) recording {
	t.Helper()
	awaitIdleNodes(t, 2) // every job that the recorder sees must be the check's
	r := recording{t, "SHMTOP_RECORDS=" + dir, "127.0.0.1:" + harness.FreePort(t)}
	harness.Start(t, []string{"shmtop", "serve", "--record", dir, "--listen", r.address})
	r.await("the recorder listens", func() bool { return r.metrics() != "" })
	return r
}

func (r recording) await(what string, reached func() bool) {
	r.t.Helper()
	harness.Eventually(r.t, what, func() bool {
		time.Sleep(500 * time.Millisecond) // each look is expensive under emulation
		return reached()
	})
}

func (r recording) metrics() string {
	response, err := http.Get("http://" + r.address + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // the caller asks again
	return string(text)
}

var peakMetric = regexp.MustCompile(`(?m)^shmtop_job_peak_bytes\{.*\} (\S+)$`)

// awaitPeaks waits until so many jobs run at once, and the recorder has seen the memory of each.
func (r recording) awaitPeaks(jobs int) {
	r.t.Helper()
	r.await(strconv.Itoa(jobs)+" jobs hold their memory", func() bool {
		seen := 0
		for _, match := range peakMetric.FindAllStringSubmatch(r.metrics(), -1) {
			if bytes, _ := strconv.ParseFloat(match[1], 64); bytes >= taskMebibytes*size.MiB {
				seen++
			}
		}
		return seen == jobs
	})
}

// awaitAccounted waits until the database has the end of so many runs of some jobs.
func (r recording) awaitAccounted(runs int, ids ...string) {
	r.t.Helper()
	r.await("the database has the ends", func() bool {
		return strings.Count(accounted(r.t, strings.Join(ids, ","), "End"), "T") == runs // as in 2027-01-02T14:00:00
	})
}

// awaitEnds waits until the records have those ends too.
func (r recording) awaitEnds(runs int, ids ...string) {
	r.t.Helper()
	r.awaitAccounted(runs, ids...)
	r.await("the records have the ends", func() bool {
		var listed struct{ Jobs []struct{ Running bool } }
		text := harness.Run(r.t, append([]string{"shmtop", "report", "--json"}, ids...), r.env).Stdout
		_ = json.Unmarshal([]byte(text), &listed) // there is no output until there is a record
		ended := 0
		for _, job := range listed.Jobs {
			if !job.Running {
				ended++
			}
		}
		return ended == runs
	})
}

// accounted returns some columns of sacct, with a line for each job.
func accounted(t *testing.T, ids, columns string) string {
	t.Helper()
	return harness.Succeed(t, []string{"sacct", "-anPX", "-j", ids, "-o", columns}).Stdout
}

func feedbackRecipe(t *testing.T, text string) string {
	t.Helper()
	return manual.Recipe(t, inRepository("docs/sacct-and-arrays.md"), text)
}

func wantRefusal(t *testing.T, result harness.Result, reason string) {
	t.Helper()
	if result.Code != 1 || !strings.Contains(result.Stderr, reason) {
		t.Errorf("got %+v, want status 1 and %q", result, reason)
	}
}

func testPublish(t *testing.T) {
	r := startRecording(t, "/run/records-to-publish")
	work := steadyTask("publish")
	array := submit(t, `sbatch --array=1-2 --mem=300M --wrap '`+work+`; [ $SLURM_ARRAY_TASK_ID = 1 ]'`).id
	single := submit(t, "sbatch --mem=300M --wrap '"+work+"'").id
	r.awaitPeaks(3)
	// Only scontrol can write capitals under every Slurm, and only before a job ends.
	const jobstats = "JS1:H4sIAAAA"
	harness.Succeed(t, []string{"scontrol", "update", "JobId=" + single, "AdminComment=" + jobstats})
	harness.Succeed(t, []string{"scontrol", "update", "JobId=" + array + "_1", "AdminComment=ticket 7; see #8"})
	write(t, "publish", "")
	r.awaitEnds(3, array, single)
	publish := func(flags string) harness.Result {
		return harness.Succeed(t, []string{"sh", "-c", strings.TrimSpace(feedbackRecipe(t, "shmtop publish")) + flags}, r.env)
	}

	harness.WantText(t, publish(" --dry-run").Stdout, "2 to write")
	wantRefusal(t, harness.Run(t, guest.AsUser([]string{"shmtop", "publish"}), r.env), "privilege")
	first := publish("")
	harness.WantText(t, first.Stdout, "2 written, 0 up to date, 1 left out")
	harness.WantText(t, first.Stderr, "left out "+single+": the field holds Jobstats' data")
	harness.WantText(t, publish("").Stdout, "0 written, 2 up to date, 1 left out")
	harness.WantText(t, publish(" --field systemcomment").Stdout, "3 written")

	// The task that failed gets no suggestion. The rest of a job is a few MiB.
	const peak, suggestion = `(?i:\[shmtop peak=[3-5]\dM`, ` suggested_mem=\d+M\])`
	shown := shell(t, feedbackRecipe(t, "sacct -X"), "job="+array).Stdout + accounted(t, single, "AdminComment,SystemComment")
	for _, want := range []string{
		`_1 .* ticket 7; see #8 ` + peak + suggestion,
		`_2 +300M +` + peak + ` cut_short\])`,
		"\n" + jobstats + `\|` + peak + suggestion,
	} {
		if !regexp.MustCompile(want).MatchString(shown) {
			t.Errorf("want %s in\n%s", want, shown)
		}
	}
}

func testRightsize(t *testing.T) {
	r := startRecording(t, "/run/records-to-rightsize")
	// Three tasks fit on the node. The first three end at one file, and the others at another.
	array := submit(t, `sbatch --array=0-7 --nodelist=n1 --mem=460M --wrap '`+
		steadyTask(`wave$((SLURM_ARRAY_TASK_ID > 2))`)+`'`).id
	rightsize := guest.AsUser([]string{"sh", "-c", strings.TrimSpace(feedbackRecipe(t, "shmtop rightsize")) + ` "$@"`, "sh"})
	env := []string{r.env, "array=" + array}
	r.awaitPeaks(3)
	wantRefusal(t, harness.Run(t, rightsize, env...), "too few tasks have finished")
	write(t, "wave0", "")
	r.awaitEnds(3, array+"_0", array+"_1", array+"_2")
	awaitHolding := func(indexes ...string) {
		for _, index := range indexes {
			job{t, array + "_" + index}.awaitOutput("holding", 1)
		}
	}
	awaitHolding("3", "4", "5")

	stranger := []string{"setpriv", "--reuid", "nobody", "shmtop", "rightsize", array}
	wantRefusal(t, harness.Run(t, stranger, env...), "only its owner")
	harness.WantText(t, harness.Succeed(t, append(rightsize, "--dry-run"), env...).Stdout, "Would change 2 pending tasks")
	harness.WantText(t, harness.Succeed(t, rightsize, env...).Stdout, "3 completed tasks", "Changed 2 pending tasks from --mem=460M")
	awaitHolding("6", "7") // five tasks now run at once
	write(t, "wave1", "")
	r.awaitAccounted(8, array)
	if states := accounted(t, array, "State"); states != strings.Repeat("COMPLETED\n", 8) {
		t.Errorf("the tasks ended as\n%s", states)
	}
}
