package report

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/oom"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const mib = size.MiB

func measured(needMiB, filesMiB, earlierMiB int64) *Report {
	memory := accounting.Breakdown{Private: needMiB * mib, CleanFiles: filesMiB * mib}
	need := memory.Need()
	p := peak.Peak{Bytes: &need, Sampled: &need, Source: peak.Sampled, Exact: true, Breakdown: &memory, RSSSum: new(5 * need)}
	return New("n1", p, earlierMiB*mib, time.Second)
}

func wantText(t *testing.T, r *Report, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(r.Summary(), part) {
			t.Errorf("no %q in:\n%s", part, r.Summary())
		}
	}
}

func TestSuggestion(t *testing.T) {
	wantText(t, New("", peak.Peak{}, 0, 0), "--mem=16M")
	wantText(t, measured(20, 2, 0), "--mem=48M")
	wantText(t, measured(700, 10, 0), "--mem=864M")
	wantText(t, measured(5, 3000, 0), "--mem=48M", "2.9 GiB of mapped files")
	wantText(t, measured(20, 2, 30), "--mem=48M (the peak")
	wantText(t, measured(20, 2, 300), "--mem=368M (the earlier peak", "up to 300 MiB before this command")
}

func TestSuggestionStaysNearTheTruth(t *testing.T) {
	for truth := int64(1); truth < 1<<22; truth += truth/50 + 1 {
		highest := truth + accounting.Tolerance(truth*mib)/mib
		if got := int64(*measured(highest, 1<<30, 0).SuggestedMem); got > truth*13/10+64 || got < highest*119/100 {
			t.Fatalf("%d MiB is told %dM", truth, got)
		}
	}
}

func TestSuggestionFollowsAllocationAndKillPolicy(t *testing.T) {
	r := measured(100, 0, 0)
	r.ApplyAllocation(slurm.Allocation{Bytes: 400 * mib, CPUs: 3, PerCPU: true}, slurm.KillsOnCharge)
	wantText(t, r, "400 MiB, of which it needed 100 MiB (25%)", "--mem-per-cpu=43M", "--mem=128M")
	r.ApplyAllocation(slurm.Allocation{}, slurm.KillsOnRSS)
	wantText(t, r, "--mem=640M (the sum of RSS", "OverMemoryKill")
	r = measured(100, 500, 0)
	r.ApplyAllocation(slurm.Allocation{}, slurm.KillsOnPSS)
	wantText(t, r, "--mem=720M (the sum of PSS")
}

func TestOnlyAWholeRunGetsASuggestion(t *testing.T) {
	for why, c := range map[string]struct {
		end      func(*Report)
		suggests bool
	}{
		"exit status 3":     {func(r *Report) { r.MarkEnded(3<<8, false) }, false},
		"killed by SIGTERM": {func(r *Report) { r.MarkEnded(unix.WaitStatus(unix.SIGTERM), true) }, false},
		"out of memory":     {func(r *Report) { r.OOM = &oom.Event{Kills: 1}; r.MarkEnded(0, false) }, false},
		"at its limit":      {func(r *Report) { r.Limit = &guard.Breach{}; r.MarkEnded(0, false) }, false},
		"out of time":       {(*Report).MarkRunning, false},
		"cancelled":         {func(r *Report) { r.MarkEnded(0, true) }, true},
	} {
		r := measured(100, 0, 0)
		c.end(r)
		r.ApplyAllocation(slurm.Allocation{CPUs: 2}, slurm.KillsOnRSS)
		if !r.CutShort || (r.SuggestedMem != nil) != c.suggests || (r.SuggestedMemPerCPU != nil) != c.suggests {
			t.Errorf("%s: got %+v", why, r)
		}
		wantText(t, r, "cut short", why)
	}
}

func TestMergeSuggestsEnoughForEveryNode(t *testing.T) {
	wide, narrow := measured(400, 0, 0), measured(100, 0, 0)
	wide.ApplyAllocation(slurm.Allocation{CPUs: 8}, slurm.KillsOnCharge)
	narrow.ApplyAllocation(slurm.Allocation{CPUs: 1}, slurm.KillsOnCharge)
	parts := []Part{{Node: "n1", Report: narrow}, {Node: "n2", Report: wide}}
	whole := Merge(parts)
	if got := fmt.Sprintf("%s %s %s", whole.PeakNode, whole.SuggestedMem, whole.SuggestedMemPerCPU); got != "n2 480M 128M" {
		t.Errorf("got %s", got)
	}
	if whole := Merge(append(parts, Part{Node: "n3", WhyMissing: "it is down"})); whole.SuggestedMem != nil || whole.Complete {
		t.Error(whole.Summary())
	}
}

func TestWriteKeepsALinkAndAMode(t *testing.T) {
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := os.WriteFile(target, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(target, link); err != nil {
		t.Fatal(err)
	}
	if err := measured(1, 0, 0).Write(link); err != nil {
		t.Fatal(err)
	}
	files, _ := os.ReadDir(dir)
	if info, err := os.Lstat(target); err != nil || info.Mode() != 0o600 || info.Size() == 0 || len(files) != 2 {
		t.Errorf("got %v (%v), among %v", info, err, files)
	}
}

func TestAutosaveSavesOnlyAHigherPeak(t *testing.T) {
	peaks, saved := make(chan int64), make(chan int64, 9)
	stop := Autosave(func() *Report { return measured(<-peaks, 0, 0) }, SaveRate{time.Millisecond, 1 << 30}, func(_ context.Context, r *Report) {
		saved <- *r.Bytes / mib
	})
	for _, need := range []int64{500, 502, 600} {
		peaks <- need
	}
	close(peaks)
	stop()
	if len(saved) != 2 || <-saved != 500 || <-saved != 600 {
		t.Error("want the first peak and the last")
	}
}

func TestMergeKeepsAKillOnANodeWithALowerPeak(t *testing.T) {
	killed, local := measured(100, 0, 0), measured(400, 0, 0)
	killed.OOM = &oom.Event{Kills: 1}
	local.MarkEnded(0, false)
	whole := Merge([]Part{{Node: "n1", Report: local}, {Node: "n2", Report: killed}})
	whole.CopyExit(local)
	wantText(t, whole, "the kernel killed 1 process", "nothing is suggested")
}

func TestNoteSaysHowTheRunEnded(t *testing.T) {
	for want, end := range map[string]func(*Report){
		"peak=100M suggested_mem=128M": func(r *Report) { r.MarkEnded(0, false) },
		"peak=100M so_far":             (*Report).MarkRunning,
		"peak=100M killed":             func(r *Report) { r.MarkEnded(unix.WaitStatus(unix.SIGKILL), false) },
		"peak=100M cut_short":          func(r *Report) { r.MarkEnded(3<<8, false) },
	} {
		r := measured(100, 0, 0)
		end(r)
		if got := r.Note(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
