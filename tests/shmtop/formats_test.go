package shmtop_test

import (
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const hostileName = "=1+1\n\x1b[2J\u009b\"\xff"

// csvRows returns each row's cells by their headings.
func csvRows(t *testing.T, text string) []map[string]string {
	t.Helper()
	records, err := csv.NewReader(strings.NewReader(text)).ReadAll()
	if err != nil || len(records) < 2 {
		t.Fatalf("%v in %s", err, text)
	}
	var rows []map[string]string
	for _, record := range records[1:] {
		row := map[string]string{}
		for i, heading := range records[0] {
			row[heading] = record[i]
		}
		rows = append(rows, row)
	}
	return rows
}

// startHostile starts a process whose job, command line and segment all have a hostile name.
func startHostile(t *testing.T, id string) {
	t.Helper()
	segment, err := newMemfd(hostileName, mib)
	if err != nil {
		t.Fatal(err)
	}
	defer segment.Close()
	child := command([]string{"cat"}, segment)
	child.Args, child.Env, child.Stdin = []string{hostileName}, []string{jobenv.Job + "=" + id}, nil
	child.Stdout, child.Stderr = nil, nil
	if _, err := child.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = child.Process.Kill(), child.Wait() })
	harness.Eventually(t, "it has its environment", func() bool {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", child.Process.Pid))
		return strings.Contains(string(environment), id)
	})
}

func TestHostileNamesStayTextInEveryOutput(t *testing.T) {
	id := fmt.Sprint(os.Getpid(), hostileName)
	startHostile(t, id)
	for arguments, want := range map[string]string{
		"--format table":      `=1+1\n\x1b[2J\u009b"\xff`,
		"--cgroup-only":       `=1+1\n\x1b[2J\u009b"\xff`,
		"segments":            `=1+1\n\x1b[2J\u009b"\xff`,
		"--format json":       `=1+1\n\u001b[2J\u009b\"`,
		"--format jsonl":      `=1+1\n\u001b[2J\u009b\"`,
		"segments --json":     `=1+1\n\u001b[2J\u009b\"`,
		"--format csv":        `,"'=1+1\n\x1b[2J\u009b""\xff"`,
		"--format prometheus": `program="\"=1+1\\n\\x1b[2J\\u009b\\\"\\xff\""`,
	} {
		text := harness.Succeed(t, shmtop(t, append(strings.Fields(arguments), "--job", "launch:"+id)...)).Stdout
		unsafe := func(r rune) bool { return r != '\n' && !strconv.IsGraphic(r) }
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unsafe) || !strings.Contains(text, want) {
			t.Errorf("%s printed %q", arguments, text)
		}
	}
}

func TestLookalikeJobsKeepTheirOwnMetrics(t *testing.T) {
	startHostile(t, fmt.Sprint("twin", os.Getpid(), "\n"))
	startHostile(t, fmt.Sprint("twin", os.Getpid(), `\n`))
	text := harness.Succeed(t, shmtop(t, "--format", "prometheus")).Stdout
	harness.WantText(t, text, fmt.Sprint(`shmtop_job_processes{job_id="launch:twin`, os.Getpid(), `\\n"} 1`))
	harness.WantText(t, text, fmt.Sprint(`shmtop_job_processes{job_id="\"launch:twin`, os.Getpid(), `\\n\""} 1`))
}

func TestRepeatedOutput(t *testing.T) {
	pid := fmt.Sprint(startReady(t, 1, "hold", "open memfd", "24").Pid)
	twice := func(format string) string {
		return harness.Succeed(t, shmtop(t, "--pid", pid, "--interval", "0.01", "--count", "2", "--format", format)).Stdout
	}
	rows := csvRows(t, twice("CSV"))
	if len(rows) != 2 || rows[0]["time"] == rows[1]["time"] || rows[1]["id"] != "pid:"+pid {
		t.Fatalf("got %v", rows)
	}
	wantMiB(t, "need", decode[int64](t, rows[1]["need_bytes"]), 24, 100)
	lines := slices.Collect(strings.Lines(twice("jsonl")))
	if len(lines) != 2 || !decode[accounting.Report](t, lines[1]).Time.After(decode[accounting.Report](t, lines[0]).Time) {
		t.Errorf("got %q", lines)
	}
}

func TestSeriesEndsWithItsJob(t *testing.T) {
	job := startReady(t, 1, "hold", "private", "0")
	series := harness.Start(t, shmtop(t, "--pid", fmt.Sprint(job.Pid), "--interval", "10ms"))
	series.AwaitOutput("TOTAL", 1)
	_ = job.Stdin.Close()
	result := series.Wait()
	if result.Code != 0 || !strings.Contains(result.Stderr, "the job has ended") {
		t.Errorf("got %+v", result)
	}
}

func TestSelectByUser(t *testing.T) {
	// The program runs as a separate job, because the process tree that runs the tests may belong to another user.
	own := harness.Start(t, harness.Program("hold", "private", "0"), fmt.Sprint(jobenv.Job, "=own", os.Getpid()))
	own.AwaitOutput("ready", 1)
	pid := own.Pid
	report := decode[accounting.Report](t, harness.Succeed(t, shmtop(t, "--json", "--user", fmt.Sprint(os.Getuid()))).Stdout)
	found := false
	for _, job := range report.Jobs {
		found = found || slices.ContainsFunc(job.Processes, func(p accounting.Process) bool { return p.PID == pid })
		if job.UID != os.Getuid() {
			t.Errorf("%s belongs to %d", job.ID, job.UID)
		}
	}
	if !found {
		t.Errorf("process %d is not in %+v", pid, report.Jobs)
	}
}

func TestBadRequestsAreErrors(t *testing.T) {
	for arguments, want := range map[string]string{
		"--job slurm:987654321":           "slurm:987654321",
		"--job=":                          "empty",
		"--cgroup /no/such/group":         "/no/such/group",
		"--cgroup=":                       "empty",
		"--user no-such-person":           "no such user",
		"--user 1987654321":               "no such user",
		"--user=":                         "no such user",
		"--pid 0":                         "no such process",
		"--pid 99999999 -i 1 -f csv":      "no such process",
		"segments --pid 99999999":         "no such process",
		"serve --listen 0 --pid 99999999": "no such process",
		"--pid 1 --job 2":                 "[job pid]",
		"--proc /dev":                     "no processes",
		"--format xml":                    "jsonl, csv",
		"--interval 0":                    "above zero",
		"--count 0":                       "at least 1",
		"--job 987654321":                 "no such job on this node",
		"--pid abc":                       `"abc" for "-p, --pid" flag: want a whole number`,
		"81723":                           "did you mean --job 81723 or --pid 81723?",
		"reprot 81723":                    "did you mean shmtop report?",
		"record":                          "did you mean shmtop serve --record DIR?",
		"version":                         "did you mean shmtop --version?",
		"./program input":                 "did you mean shmtop run -- ./program input?",
		"nonsense":                        `unknown command "nonsense" (see shmtop --help)`,
		"clean 81723_5":                   "did you mean --job 81723_5?",
		"segments all":                    "usage: shmtop segments",
		"rightsize":                       "usage: shmtop rightsize ARRAY",
		"limit 1G":                        "with --job, --pid or --cgroup",
		"report --since 7":                "with its unit",
		"serve --keep 7d --pid 99999999":  "--keep needs --record",
	} {
		result := harness.Run(t, shmtop(t, strings.Fields(arguments)...))
		if result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s gave %+v", arguments, result)
		}
	}
}
