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

// backgroundChunk is CHUNK in testdata/background.c.
const backgroundChunk = 2 * size.MiB

// background is a running testdata/background.c.
type background struct {
	process *harness.Process
	log     *os.File
	held    int64 // its charge, by the part of the log that has been read
}

// startBackground starts the background process in an empty cgroup. It returns once that process has allocated some of
// each kind of memory, so that the job sees it both free older memory and allocate more.
func startBackground(t *testing.T, cgroup string) *background {
	log, err := os.CreateTemp("/run", "background-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	harness.Check(t, log.Chmod(0o666))
	process := harness.Start(t, inCgroup(cgroup, []string{inputsDir + "/background", log.Name()}))
	process.AwaitOutput("ready", 1)
	idle, err := readCharge(cgroup)
	harness.Check(t, err)
	b := &background{process, log, idle.current - idle.reclaimable}
	harness.Check(t, process.Stdin.Close())
	harness.Eventually(t, "the background process allocates", func() bool {
		held, err := b.maxHeld()
		harness.Check(t, err)
		return held > 15*backgroundChunk
	})
	return b
}

// maxHeld returns the most that the background process can have been charged since the last call.
func (b *background) maxHeld() (int64, error) {
	events, err := io.ReadAll(b.log)
	highest := b.held
	for _, event := range events {
		if event == '+' {
			b.held += backgroundChunk
		} else {
			b.held -= backgroundChunk
		}
		highest = max(highest, b.held)
	}
	return highest, err
}

func (b *background) running() bool { return syscall.Kill(b.process.Pid, 0) == nil }
