package shmtop_test

import (
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// TestLimitOnFixture runs shmtop limit on a directory like cgroup v2, whose job holds 100 MiB and has 50 MiB of cache.
func TestLimitOnFixture(t *testing.T) {
	type files = map[string]string
	mebi := func(n int) string { return strconv.Itoa(n << 20) }
	const report = "{\n\"version\": 1,\n\"peak_bytes\": 209715200,\n\"suggested_mem\": \"256M\",\n\"complete\": true\n}\n"
	stored, err := os.ReadFile("testdata/report-621a561.json")
	harness.Check(t, err)
	edited := func(old, replacement string) files { return files{"r": strings.ReplaceAll(report, old, replacement)} }
	for name, c := range map[string]struct {
		arguments string
		own       files
		changed   files // nothing else may change
		says      string
		status    int
	}{
		"size":              {"0.5g", nil, files{"top/job/memory.max": mebi(512)}, "to 512 MiB (from no limit)", 0},
		"cache may go":      {"110M", nil, files{"top/job/memory.max": mebi(110)}, "", 0},
		"size with margin":  {"200M --margin 56M", nil, files{"top/job/memory.max": mebi(256)}, "", 0},
		"dry run":           {"200M --dry-run", nil, nil, "Would set /top/job/memory.max to 200 MiB", 0},
		"report":            {"--from r", nil, files{"top/job/memory.max": mebi(256)}, "", 0},
		"report and margin": {"--from r --margin 10%", nil, files{"top/job/memory.max": mebi(220)}, "", 0},
		"report saved again": {
			"--from r", files{"r": "\ufeff" + strings.ReplaceAll(report, "\n", "\r\n")}, files{"top/job/memory.max": mebi(256)}, "", 0,
		},
		"report stored by 621a561": {"--from r", files{"r": string(stored)}, files{"top/job/memory.max": mebi(256)}, "suggests", 0},
		"run that was cut short": {
			"--from r", edited(`"256M"`, `null, "exit_code": null, "cut_short": true`), files{"top/job/memory.max": mebi(240)}, "cut short", 0,
		},
		"copies of the limit follow": {
			"300M", files{"top/job/memory.max": mebi(200), "top/job/memory.high": mebi(200), "top/job/a/memory.max": mebi(200), "top/job/b/memory.max": mebi(64)},
			files{"top/job/memory.max": mebi(300), "top/job/memory.high": mebi(300), "top/job/a/memory.max": mebi(300)}, "b/memory.max kills it at 64", 0,
		},
		"below the charge":  {"100M", nil, nil, "the least is 104M", 1},
		"below with swap":   {"110M", files{"top/job/memory.swap.current": mebi(20)}, nil, "the least is 124M", 1},
		"zero":              {"0", nil, nil, "kill or stall", 1},
		"lower high":        {"300M", files{"top/job/memory.high": mebi(200)}, nil, "/top/job/memory.high stalls it at 200 MiB", 1},
		"lower limit above": {"300M", files{"top/memory.max": mebi(200)}, nil, "/top/memory.max kills it", 1},
		"incomplete report": {"--from r", edited("true", `false, "gaps": ["ssh ran"]`), nil, "incomplete, so its peak may be too low: ssh ran", 1},
		"killed run":        {"--from r", edited("true", `true, "oom": {"kills": 1}`), nil, "ran out of memory", 1},
		"no peak":           {"--from r", edited("209715200", "null"), nil, "no usable peak_bytes", 1},
		"another JSON file": {"--from r", files{"r": `{"version": 1, "jobs": []}`}, nil, "not a report of shmtop run", 1},
		"endless file":      {"--from /dev/zero", nil, nil, "larger than", 1},
		"size and report":   {"1G --from r", nil, nil, "cannot be combined", 1},
		"bare margin":       {"1G --margin 10", nil, nil, "10% or 10M", 1},
		"nobody to measure": {"", nil, nil, "no process", 1},
		"root":              {"1G --cgroup /", nil, nil, "root cgroup", 1},
		"no controller":     {"1G --cgroup /top", files{"top/cgroup.procs": ""}, nil, "+memory", 1},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			tree := files{
				"r": report, "top/job/cgroup.controllers": "memory", "top/job/memory.max": "max", "top/job/memory.high": "max",
				"top/job/memory.current": mebi(150), "top/job/memory.stat": "file " + mebi(130) + "\nshmem " + mebi(80) + "\n",
			}
			maps.Copy(tree, c.own)
			for file, text := range tree {
				path := filepath.Join(root, file)
				if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
					t.Fatal(err)
				}
				if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			command := []string{"env", "-C", root, harness.Binary(t, "cmd/shmtop"), "limit", "--cgroup-root", root, "--cgroup", "/top/job"}
			result := harness.Run(t, append(command, strings.Fields(c.arguments)...))
			if result.Code != c.status || !strings.Contains(result.Stdout+result.Stderr, c.says) {
				t.Errorf("want status %d and %q, got %+v", c.status, c.says, result)
			}
			maps.Copy(tree, c.changed)
			for file, want := range tree {
				if got, err := os.ReadFile(filepath.Join(root, file)); err != nil || string(got) != want {
					t.Errorf("%s has %q, want %q (%v)", file, got, want, err)
				}
			}
		})
	}
}
