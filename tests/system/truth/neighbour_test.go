//go:build system

package truth

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// neighbourChunk is CHUNK in testdata/neighbour.c.
const neighbourChunk = 2 * size.MiB

// neighbour is a running testdata/neighbour.c.
type neighbour struct {
	process *harness.Process
	log     *os.File
	held    int64 // its charge, by the part of the log that has been read
}

// startNeighbour starts a neighbour in an empty cgroup. It returns once the neighbour has allocated some of each kind
// of memory, so that the job sees it both free what was there before and allocate more.
func startNeighbour(t *testing.T, cgroup string) *neighbour {
	log, err := os.CreateTemp("/run", "neighbour-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	harness.Check(t, log.Chmod(0o666))
	process := harness.Start(t, inCgroup(cgroup, []string{inputsDir + "/neighbour", log.Name()}))
	process.AwaitOutput("ready", 1)
	idle, err := readCharge(cgroup)
	harness.Check(t, err)
	n := &neighbour{process, log, idle.current - idle.reclaimable}
	harness.Check(t, process.Stdin.Close())
	harness.Eventually(t, "the neighbour allocates", func() bool {
		held, err := n.mostHeld()
		harness.Check(t, err)
		return held > 15*neighbourChunk
	})
	return n
}

// mostHeld returns the most that the neighbour can have been charged since the last call.
func (n *neighbour) mostHeld() (int64, error) {
	events, err := io.ReadAll(n.log)
	most := n.held
	for _, event := range events {
		if event == '+' {
			n.held += neighbourChunk
		} else {
			n.held -= neighbourChunk
		}
		most = max(most, n.held)
	}
	return most, err
}

func (n *neighbour) running() bool { return syscall.Kill(n.process.Pid, 0) == nil }
