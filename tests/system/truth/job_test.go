//go:build system

package truth

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// measuringLimit is the memory limit of a job that is being measured. No program comes near it.
const measuringLimit = 1500 * size.MiB

// job is one run of a command under shmtop run and GNU time.
type job struct {
	t       *testing.T
	dir     string   // on disk; it holds the results, and the command's working directory
	command []string // for the ordinary user
	limit   int64
}

// newJob sets a job up. When the test ends, the job's files and System V segments are removed.
func newJob(t *testing.T, command []string) job {
	dir := filepath.Join(guest.DiskDir, "job")
	work := filepath.Join(dir, "work")
	for _, d := range []string{dir, work} {
		harness.Check(t, os.Mkdir(d, 0o700))
		harness.Check(t, os.Chown(d, guest.UID, guest.UID))
	}
	t.Cleanup(func() { harness.Succeed(t, []string{"sh", "-c", `rm -rf "$0" /dev/shm/* && ipcrm --all=shm`, dir}) })
	measured := []string{
		"env", "-C", work, harness.Binary(t, "cmd/shmtop"), "run", "--report", dir + "/report", "--",
		"/usr/bin/time", "-f", "%M", "-o", dir + "/time",
	}
	return job{t, dir, append(measured, command...), measuringLimit}
}

// wantFinished ends the test unless the command succeeded with all its processes.
func (j job) wantFinished(cgroup string, code int, output string) {
	j.t.Helper()
	kills, err := sumOfFields(read(j.t, cgroup+"/memory.events"), "oom_kill")
	harness.Check(j.t, err)
	if code != 0 || kills != 0 {
		j.t.Fatalf("exit status %d and %d OOM kills under a limit of %s\n%s", code, kills, size.Format(j.limit), output)
	}
}

// outcome reads the report of a job that has finished.
func (j job) outcome(truth int64, output string) outcome {
	j.t.Helper()
	var report struct {
		Peak      int64  `json:"peak_bytes"`
		Exact     bool   `json:"exact"`
		Suggested string `json:"suggested_mem"`
	}
	harness.Check(j.t, json.Unmarshal([]byte(read(j.t, j.dir+"/report")), &report))
	o := outcome{truth: truth, peak: report.Peak, exact: report.Exact, summary: output}
	if start := strings.Index(output, "shmtop: "); start >= 0 {
		o.summary = output[start:]
	}
	if report.Suggested != "" {
		o.suggestion = parseSize(j.t, report.Suggested)
	}
	return o
}

func parseSize(t *testing.T, text string) int64 {
	t.Helper()
	bytes, err := size.Parse(text)
	harness.Check(t, err)
	return bytes
}
