package shmtop_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const tenMiBHeap = "7f0000000000-7f0000a00000 rw-p 0 00:00 0\nRss: 10240 kB\nPss: 10240 kB\n" +
	"Private_Dirty: 10240 kB\nAnonymous: 10240 kB\nVmFlags: rd wr\n"

// fakeProc returns a proc file system in which process 10 is the parent of 11, 12 and so on. Each holds 10 MiB.
func fakeProc(t *testing.T, processes int) string {
	t.Helper()
	root := t.TempDir()
	for pid := 10; pid < 10+processes; pid++ {
		dir := filepath.Join(root, fmt.Sprint(pid))
		harness.Check(t, os.MkdirAll(dir+"/fd", 0o755))
		for name, text := range map[string]string{
			"stat": fmt.Sprintf("%d (worker) S %d %d 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 %d 4096 1%s\n",
				pid, min(pid-10, 1)*10, pid, pid, strings.Repeat(" 0", 28)),
			"status": "VmSize:\t10240 kB\nVmRSS:\t10240 kB\n", "smaps": tenMiBHeap, "maps": "", "mountinfo": "",
		} {
			harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
		}
	}
	return root
}

// blockSmaps replaces a process's smaps with a FIFO, which blocks any process that opens it, and returns its path.
func blockSmaps(t *testing.T, root string) string {
	t.Helper()
	path := root + "/10/smaps"
	harness.Check(t, os.Remove(path))
	harness.Check(t, syscall.Mkfifo(path, 0o644))
	return path
}

// answerSlowly lets one reading of a blocked smaps take half a second.
func answerSlowly(t *testing.T, path string) {
	t.Helper()
	var pipe *os.File
	harness.Eventually(t, "shmtop opens smaps", func() bool {
		pipe, _ = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return pipe != nil
	})
	defer pipe.Close()
	time.Sleep(500 * time.Millisecond)
	_, err := pipe.WriteString(tenMiBHeap)
	harness.Check(t, err)
}

func numberAfter(t *testing.T, prefix, text string) float64 {
	t.Helper()
	match := regexp.MustCompile(regexp.QuoteMeta(prefix) + ` ([0-9][0-9.e+-]*)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no number after %q in\n%s", prefix, text)
	}
	return decode[float64](t, match[1])
}

func TestSlowSamplesBackOffAndShowTheirAge(t *testing.T) {
	root := fakeProc(t, 1)
	smaps := blockSmaps(t, root)
	series := harness.Start(t, shmtop(t, "--proc", root, "--interval", "100ms"))
	answerSlowly(t, smaps)
	text := series.AwaitOutput("10 MiB", 1)
	if numberAfter(t, "sample age", text) < 0.5 || numberAfter(t, "one every", text) < 5 {
		t.Errorf("got\n%s", text)
	}
}

func TestCgroupOnlyOpensNoSmaps(t *testing.T) {
	root := fakeProc(t, 1)
	blockSmaps(t, root)
	row := csvRows(t, harness.Succeed(t, shmtop(t, "--proc", root, "--cgroup-only", "--format", "csv")).Stdout)[0]
	if row["id"] != "pid:10" || row["total_bytes"] != "" || row["charged_bytes"] != "" {
		t.Errorf("got %v", row)
	}
}

func TestUnreadProcessesAreNeverZero(t *testing.T) {
	root := fakeProc(t, 4)
	harness.Check(t, os.Remove(root+"/12/smaps"))
	harness.Check(t, os.Mkdir(root+"/12/smaps", 0)) // which not even root can read
	harness.Check(t, os.Remove(root+"/13/stat"))    // as if it exited after the listing
	output := func(pid, format string) string {
		return harness.Succeed(t, shmtop(t, "--proc", root, "--pid", pid, "--format", format)).Stdout
	}

	harness.WantText(t, output("10", "table"), "≥20 MiB", "Incomplete: 1 process could not be read", "Could not read 12", "?  10 MiB")
	job := decode[accounting.Report](t, output("10", "json")).Jobs[0]
	if job.Complete || *job.Total != 20*mib || len(job.Missing) != 1 || len(job.Processes) != 3 || job.Processes[2].PSS != nil {
		t.Errorf("got %+v", job)
	}

	harness.WantText(t, output("12", "json"), `"total_bytes": null`)
	if row := csvRows(t, output("12", "csv"))[0]; row["total_bytes"] != "" || row["complete"] != "false" {
		t.Errorf("got %v", row)
	}
	metrics := output("12", "prometheus")
	if !strings.Contains(metrics, `shmtop_job_complete{job_id="pid:12"} 0`) || strings.Contains(metrics, "job_total_bytes") {
		t.Errorf("got\n%s", metrics)
	}
}

func scrape(t *testing.T, server *harness.Process) (status int, body string) {
	t.Helper()
	harness.Eventually(t, "it listens", func() bool { return strings.Contains(server.Stderr(), "/metrics\n") })
	url := strings.TrimSpace(strings.TrimPrefix(server.Stderr(), "shmtop: serving"))
	if !strings.HasPrefix(url, "http://127.0.0.1:") {
		t.Fatalf("it serves %s", url)
	}
	response, err := http.Get(url)
	harness.Check(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return response.StatusCode, string(text)
}

func TestScrapesShareACostlySample(t *testing.T) {
	root := fakeProc(t, 1)
	smaps := blockSmaps(t, root)
	server := harness.Start(t, shmtop(t, "serve", "--listen", "0", "--proc", root, "--interval", "1ms"))
	answerSlowly(t, smaps)
	harness.Check(t, os.Remove(smaps)) // another sample would find nothing
	for range 3 {
		_, text := scrape(t, server)
		if numberAfter(t, "\nshmtop_sample_age_seconds", text) < 0.5 ||
			numberAfter(t, `shmtop_job_need_bytes{job_id="pid:10"}`, text) != 10*mib {
			t.Errorf("got\n%s", text)
		}
	}
}

func TestExporterFollowsARealJob(t *testing.T) {
	job := startReady(t, 1, "hold", "open memfd", "24")
	server := harness.Start(t, shmtop(t, "serve", "--listen", "0", "--pid", fmt.Sprint(job.Pid), "--interval", "1ms"))
	_, text := scrape(t, server)
	wantMiB(t, "need", int64(numberAfter(t, fmt.Sprintf(`shmtop_job_need_bytes{job_id="pid:%d"}`, job.Pid), text)), 24, 100)
	if cost := numberAfter(t, "\nshmtop_sample_cpu_seconds", text); cost <= 0 ||
		cost > 0.02001*numberAfter(t, "\nshmtop_sample_interval_seconds", text) {
		t.Errorf("sampling is not held to 2%% of a core:\n%s", text)
	}
	_ = job.Stdin.Close()
	harness.Eventually(t, "scrapes fail for the ended job", func() bool {
		status, text := scrape(t, server)
		return status == http.StatusInternalServerError && strings.Contains(text, "no such process")
	})
	server.Signal(syscall.SIGTERM)
	result := server.Wait()
	if result.Code != 0 {
		t.Errorf("got %+v", result)
	}
}
