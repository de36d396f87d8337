// Package records measures shmtop report among a million records from 1,000 nodes, and fails where a target is missed.
// It writes 4 GiB to the temporary directory, and removes them:
//
//	go test ./tests/bench/records -bench . -benchtime 5x -timeout 0
//
// With -short there are 20,000 records, which tries the benchmark and says little about the targets.
// With -keep DIR they go to DIR, which may be on a shared file system, and the next run reuses them.
package records

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	nodes, users = 1000, 200
	period       = 90 * 24 * time.Hour
	// busyUID submits a tenth of all jobs.
	busyUID = 5000
	// The first job runs on every node. Of the others, every tenth runs on 8 nodes and the rest on one.
	firstJob = 1_000_000
)

var keep = flag.String("keep", "", "use the records in this directory, write them if it is missing, and keep them")

func TestMain(m *testing.M) { harness.Main(m, nil) }

// newFormat returns a record of the tests as a format for Sprintf, with a timeline of full length.
func newFormat(b *testing.B) string {
	b.Helper()
	text, err := os.ReadFile(harness.Root(b) + "/tests/shmtop/testdata/records-v1/2026-03-02/81000/4242/81723.81723.1772442000000.n1.json")
	harness.Check(b, err)
	return strings.NewReplacer(`"81723"`, `"%[1]d"`, `"uid":4242`, `"uid":%[2]d`, `"n1"`, `"n%[3]d"`, "n[1-2]", "n[%[4]d-%[5]d]",
		"2026-03-02T08:59:00Z", "%[6]s", "2026-03-02T09:00:00Z", "%[6]s", "2026-03-02T12:00:00Z", "%[7]s",
		`"need_bytes":[`, `"need_bytes":[`+strings.Repeat("123456789,", 44)).Replace(string(text))
}

// fill writes the records of jobs that end at an even pace until now.
func fill(b *testing.B, dir string, records int) {
	b.Helper()
	format, random, now := newFormat(b), rand.New(rand.NewPCG(1, 1)), time.Now().UTC()
	for job, written := firstJob, 0; written < records; job++ {
		width, uid := 1, busyUID
		if job == firstJob {
			width = nodes
		} else if job%10 == 0 {
			width = 8
		}
		if random.IntN(10) > 0 {
			uid += 1 + random.IntN(users-1)
		}
		end := now.Add(-period / time.Duration(records) * time.Duration(records-written)).Truncate(time.Second)
		start := end.Add(-time.Hour)
		owner := filepath.Join(dir, end.Format(time.DateOnly), strconv.Itoa(job-job%1000), strconv.Itoa(uid))
		harness.Check(b, os.MkdirAll(owner, 0o755))
		first := random.IntN(nodes - width + 1)
		for node := first; node < first+width; node++ {
			text := fmt.Appendf(nil, format, job, uid, node, first, first+width-1, start.Format(time.RFC3339), end.Format(time.RFC3339))
			harness.Check(b, os.WriteFile(fmt.Sprintf("%s/%d.%[2]d.%d.n%d.json", owner, job, start.UnixMilli(), node), text, 0o644))
		}
		written += width
	}
}

func BenchmarkReport(b *testing.B) {
	records := 1_000_000
	if testing.Short() {
		records = 20_000
	}
	dir := cmp.Or(*keep, filepath.Join(b.TempDir(), "records"))
	if _, err := os.Stat(dir); err != nil {
		fill(b, dir, records)
	}
	shmtop := harness.Binary(b, "cmd/shmtop")
	for _, query := range []struct {
		name, args, want string
		target           time.Duration
	}{
		{"job", strconv.Itoa(firstJob + records/2 + 1), "next time: --mem=240M", 200 * time.Millisecond},
		{"job on 1000 nodes", strconv.Itoa(firstJob), "1000 nodes", 200 * time.Millisecond},
		{"week of a user", fmt.Sprint("--since 7d --user ", busyUID+1), "jobs wasted", 2 * time.Second},
		{"week of the busiest user", fmt.Sprint("--since 7d --user ", busyUID), "jobs wasted", 2 * time.Second},
		{"week of all users", "--since 7d --by user", "jobs wasted", 0},
	} {
		b.Run(query.name, func(b *testing.B) {
			command := append([]string{shmtop, "report", "--from", dir}, strings.Fields(query.args)...)
			for b.Loop() {
				result := harness.Succeed(b, command, "PATH=/nonexistent") // the time of sacct is not ours
				if result.Stderr != "" || !strings.Contains(result.Stdout, query.want) {
					b.Fatalf("got %+v", result)
				}
			}
			if took := b.Elapsed() / time.Duration(b.N); query.target > 0 && took > query.target {
				b.Errorf("it took %v, and the target is %v", took, query.target)
			}
		})
	}
}
