// Package scan compares a scan of the whole node with smem's, measures the recorder, and fails where a target is missed.
// It needs smem, and an otherwise idle machine:
//
//	go test ./tests/bench/scan -bench . -benchtime 1x
//
// Both tools run as programs, in turn, over the same processes. With -short there are a tenth as many, which tries
// the benchmark and says little about the targets.
package scan

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const rounds = 11

func BenchmarkNodeScan(b *testing.B) {
	few := 500
	if testing.Short() {
		few /= 10
	}
	shmtop := []string{harness.Binary(b, "cmd/shmtop"), "--json"}

	populate(b, few)
	var ours, smem []cost
	for range rounds {
		ours = append(ours, scan(b, shmtop, few))
		smem = append(smem, run(b, []string{"smem"}))
	}
	populate(b, 9*few)
	var many []cost
	for range rounds {
		many = append(many, scan(b, shmtop, 10*few))
	}

	small, peer, large := summary(ours), summary(smem), summary(many)
	b.Logf("%d processes: %v (CPU %v), smem %v (CPU %v); %d: %v (CPU %v)",
		few, small.wall, small.cpu, peer.wall, peer.cpu, 10*few, large.wall, large.cpu)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(small.cpu.Seconds()/peer.cpu.Seconds(), "CPU/smem's")
	for _, target := range []struct {
		unit          string
		figure, bound float64
	}{
		{"time/smem's", small.wall.Seconds() / peer.wall.Seconds(), 1.0 / 3},
		{"growth/10x", large.wall.Seconds() / small.wall.Seconds(), 12},
		{"peak-MiB", float64(large.peak) / size.MiB, 100},
	} {
		b.ReportMetric(target.figure, target.unit)
		b.Logf("%.3g %s, and the target is at most %.3g", target.figure, target.unit, target.bound)
		if target.figure > target.bound {
			b.Errorf("%s misses its target", target.unit)
		}
	}
}

// populate starts sleeping processes, of which every tenth holds a segment open.
func populate(b *testing.B, count int) {
	fd, err := unix.MemfdCreate("table", unix.MFD_CLOEXEC)
	if err != nil {
		b.Fatal(err)
	}
	segment := os.NewFile(uintptr(fd), "table")
	defer segment.Close()
	for i := range count {
		sleeper := exec.Command("sleep", "600")
		if i%10 == 0 {
			sleeper.ExtraFiles = []*os.File{segment}
		}
		start(b, sleeper)
	}
}

// start starts a program that runs until the benchmark ends.
func start(b *testing.B, program *exec.Cmd) {
	program.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := program.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_ = program.Process.Kill()
		_ = program.Wait()
	})
}

type cost struct {
	wall, cpu time.Duration
	peak      int64
	output    []byte
}

func run(b *testing.B, command []string) cost {
	var output bytes.Buffer
	tool := exec.Command(command[0], command[1:]...)
	tool.Stdout, tool.Stderr = &output, os.Stderr
	began := time.Now()
	if err := tool.Run(); err != nil {
		b.Fatal(err)
	}
	state := tool.ProcessState
	used := cost{wall: time.Since(began), cpu: state.UserTime() + state.SystemTime(), output: output.Bytes()}
	if usage, ok := state.SysUsage().(*syscall.Rusage); ok {
		used.peak = usage.Maxrss * size.KiB
	}
	return used
}

// scan runs shmtop, and checks that it did the work.
func scan(b *testing.B, shmtop []string, processes int) cost {
	used := run(b, shmtop)
	var report accounting.Report
	if err := json.Unmarshal(used.output, &report); err != nil {
		b.Fatal(err)
	}
	measured := 0
	for _, job := range report.Jobs {
		measured += len(job.Processes) - len(job.Missing)
	}
	if measured < processes {
		b.Fatalf("measured %d of %d processes", measured, processes)
	}
	used.output = nil
	return used
}

// summary returns the median times and the highest peak.
func summary(costs []cost) cost {
	var walls, cpus []time.Duration
	var peak int64
	for _, c := range costs {
		walls, cpus = append(walls, c.wall), append(cpus, c.cpu)
		peak = max(peak, c.peak)
	}
	slices.Sort(walls)
	slices.Sort(cpus)
	return cost{wall: walls[len(walls)/2], cpu: cpus[len(cpus)/2], peak: peak}
}

func TestMain(m *testing.M) { harness.Main(m, nil) }
