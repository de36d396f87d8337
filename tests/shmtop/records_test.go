package shmtop_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// recordsV1 holds records of version 1, which every later release must open. Add files to it, and change none.
const recordsV1 = "testdata/records-v1"

// cluster is a copy of recordsV1, and a PATH that has none of Slurm's commands.
type cluster struct {
	t            *testing.T
	records, bin string
}

func newCluster(t *testing.T) cluster {
	t.Helper()
	c := cluster{t, filepath.Join(t.TempDir(), "records"), t.TempDir()}
	harness.Check(t, os.CopyFS(c.records, os.DirFS(recordsV1)))
	harness.Check(t, os.Chmod(c.records, 0o755))
	return c
}

func (c cluster) report(args ...string) harness.Result {
	c.t.Helper()
	return harness.Run(c.t, shmtop(c.t, append([]string{"report"}, args...)...), "SHMTOP_RECORDS="+c.records, "PATH="+c.bin)
}

// column returns one column of the CSV that a report prints.
func (c cluster) column(heading string, args ...string) string {
	c.t.Helper()
	var cells []string
	for _, row := range csvRows(c.t, c.report(append(args, "--format", "csv")...).Stdout) {
		cells = append(cells, row[heading])
	}
	return strings.Join(cells, " ")
}

// setSacct installs a script as sacct. The script prints a line of columns with row.
func (c cluster) setSacct(script string) {
	c.t.Helper()
	const start = `#!/bin/sh
for argument; do case $argument in --delimiter=*) mark=${argument#*=} ;; esac; done
row() { printf "%s$mark" "$@"; echo; }
`
	harness.Check(c.t, os.WriteFile(filepath.Join(c.bin, "sacct"), []byte(start+script), 0o755))
}

func TestReportOpensRecordsOfVersion1(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	type node struct {
		Name string `json:"name"`
		Peak int64  `json:"peak_bytes"`
	}
	got := decode[struct {
		Version int `json:"version"`
		Jobs    []struct {
			ID        string `json:"id"`
			User      string `json:"user"`
			Running   *bool  `json:"running"`
			Requested int64  `json:"requested_bytes"`
			Peak      int64  `json:"peak_bytes"`
			Suggested string `json:"suggested_mem"`
			Nodes     []node `json:"nodes"`
		} `json:"jobs"`
	}](t, c.report("--json", "81723").Stdout)
	if j := got.Jobs[0]; got.Version != 1 || j.ID != "81723" || j.User != "user" || *j.Running || j.Requested != 800*mib ||
		j.Peak != 184*mib || j.Suggested != "240M" || !slices.Equal(j.Nodes, []node{{"n1", 184 * mib}, {"n2", 180 * mib}}) {
		t.Errorf("got %+v", got)
	}
	harness.WantText(t, c.report("81724").Stdout, "next time: more than 800 MiB", "the kernel killed 1 process",
		"n1: files in tmpfs, from 100 MiB to 700 MiB in 40 s", "399 MiB in /dev/shm/cache", "System V segment 0", "shmtop clean --job 81724")
	harness.WantText(t, c.report("81990").Stdout, "median 120 MiB, 95th percentile 300 MiB, maximum 300 MiB", "--mem=368M")
}

func TestReportFindsAJobByAnyOfItsIDs(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for typed, want := range map[string]string{
		"81990": "81990_1 81990_2 81990_3", "81990_3": "81990_3", "82002": "81990_2", "81990_[1,3-9]": "81990_1 81990_3",
		"81800": "81800+0 81800+1", "81801": "81800+1", "81724.batch,81723,81724": "81724 81723",
	} {
		if got := c.column("id", typed); got != want {
			t.Errorf("%s gives %s, want %s", typed, got, want)
		}
	}
}

func TestReportAddsWhatSlurmRecorded(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	// The job's number was used before and after it.
	c.setSacct(`
row 81723 81723 4242 FAILED 1000 1000 2000 '' ''
row 81723.0 81723.0 '' FAILED 1000 1000 2000 9999999K mem=9999999K
row 81723 81723 4242 TIMEOUT 1772441940 1772442000 1772452800 '' ''
row 81723.batch 81723.batch '' CANCELLED 1772442000 1772442000 1772452800 1024K cpu=00:00:01,mem=1024K,vmem=9G
row 81723.0 81723.0 '' CANCELLED 1772442001 1772442001 1772452800 393216K cpu=00:00:01,mem=786432K,vmem=9G
row 81723 81723 4242 RUNNING 1800000000 1800000000 Unknown '' ''`)
	page, err := os.ReadFile(harness.Root(t) + "/docs/reports.md")
	harness.Check(t, err)
	got := c.report("81723").Stdout
	harness.WantText(t, got, "TIMEOUT", "Slurm recorded 384 MiB for the largest task, 768 MiB for all")
	harness.WantText(t, string(page), "```\n"+got+"```\n")

	c.setSacct("echo Connection refused >&2; exit 1")
	result := c.report("81723")
	harness.WantText(t, result.Stdout, "needed 184 MiB")
	harness.WantText(t, result.Stderr, "Connection refused")
}

func TestReportRanksByWaste(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, test := range []struct{ flags, column, want string }{
		{"--top 3", "id", "81723 81990_1 81990_2"},
		{"--top 1", "wasted_gib_hours", "3.621"}, // (800-184 + 800-180) MiB for 3 hours
		{"--user 4243", "id", "81724"},
		{"--account biology", "id", "81724"},
		{"--by user", "user", "user other"},
		{"--by account", "jobs", "6 1"},
	} {
		if got := c.column(test.column, strings.Fields("--since 36500d "+test.flags)...); got != test.want {
			t.Errorf("%s gives %s, want %s", test.flags, got, test.want)
		}
	}
	harness.WantText(t, c.report("--since", "36500d", "--top", "1").Stdout, "7 jobs wasted 5.63 of the 7.31 GiB-hours", "and 6 more")
	harness.WantText(t, c.report("--since", "1h", "--json").Stdout, `"jobs": []`)
}

func TestReportKeepsNamesAsText(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, format := range []string{"table", "json", "csv"} {
		for _, what := range []string{"81724", "--since=36500d"} {
			if text := c.report("--format", format, what).Stdout; !strings.Contains(text, `=1+1\n`) || strings.ContainsAny(text, "\x1b\u009b") {
				t.Errorf("%s as %s: %q", what, format, text)
			}
		}
	}
	if name := c.column("name", "81724"); !strings.HasPrefix(name, "'=") {
		t.Errorf("a spreadsheet would run %q", name)
	}
}

func TestReportNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	damaged := filepath.Join(c.records, "2026-03-02/81000/4242/81723.81723.1772442000000.n2.json")
	harness.Check(t, os.Truncate(damaged, 100))
	result := c.report("81723", "5")
	harness.WantText(t, result.Stdout, "needed at least 184 MiB", "could not see n2", "no suggestion")
	harness.WantText(t, result.Stderr, "skipped "+damaged, "no record of job 5")
	if result.Code != 1 {
		t.Errorf("with a job missing, the status is %d", result.Code)
	}
	for args, want := range map[string]string{
		"": "name a job", "job": "not a job id", "7 --since 1d": "take no job id", "--since soon": "7d", "--since 1d --by node": "cannot rank",
		"7 --format xml": "unknown format", "7 --from /nonexistent": "SHMTOP_RECORDS", "--since 1d --top -1": "negative",
	} {
		if result := c.report(strings.Fields(args)...); result.Code != 1 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%q gives %+v", args, result)
		}
	}
}
