//go:build race

package commtest_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

// The race happens in a child process, because the race detector fails the process in which it finds one.
func TestTheRaceDetectorSeesARaceBetweenRanks(t *testing.T) {
	const variable = "COMMTEST_RACE_ON_NODES"
	if nodes := os.Getenv(variable); nodes != "" {
		job, counter := commtest.Job{Ranks: 2}, 0
		if _, err := fmt.Sscan(nodes, &job.Nodes); err != nil {
			t.Fatal(err)
		}
		job.Run(t, func(ctx context.Context, world *comm.Comm) error {
			err := world.Barrier(ctx)
			for range 20 {
				bump(&counter)
				time.Sleep(time.Millisecond)
			}
			return err
		})
		return
	}
	for _, nodes := range []string{"1", "2"} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+nodes, "GORACE=atexit_sleep_ms=0")
		output, err := child.CombinedOutput()
		if err == nil || !strings.Contains(string(output), "DATA RACE") || !strings.Contains(string(output), "bump") {
			t.Errorf("on %s nodes the race went unreported: %v\n%s", nodes, err, output)
		}
	}
}

func bump(counter *int) { *counter++ }
