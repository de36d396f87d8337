package oom

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

func TestEachNewKillIsClaimedOnceWithTheLimitThatWasReached(t *testing.T) {
	hierarchy := cgroup.Hierarchy{CgroupRoot: t.TempDir()}
	write := func(name, text string) {
		path := filepath.Join(hierarchy.CgroupRoot, name)
		_ = os.MkdirAll(filepath.Dir(path), 0o755) // the write reports a failure
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	// The task's cgroup has no memory controller. The step repeats the job's limit, so the job reaches it first.
	write("job/memory.max", "100")
	write("job/memory.peak", "99")
	write("job/step/memory.max", "100")
	write("job/step/memory.peak", "60")
	write("job/step/memory.events", "oom_kill 5")
	watch := begin(hierarchy.Group("/job/step/task"))
	if event := watch.Kills(); event != nil {
		t.Fatalf("earlier kills were reported: %+v", event)
	}
	write("job/step/memory.events", "oom_kill 6")
	event := watch.Claim()
	if event == nil || event.Kills != 1 || *event.Limit != 100 || *event.Peak != 99 {
		t.Fatalf("got %+v", event)
	}
	if event := watch.Claim(); event != nil {
		t.Errorf("one kill was claimed twice: %+v", event)
	}
}
