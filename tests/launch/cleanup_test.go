package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// Each rank of these scripts starts three sleeps, which last longer than the test's timeout and ignore the usual
// signals.
const (
	wrapped  = `trap "" TERM HUP INT IO; (sleep 300 &); sh -c "sleep 300; :" & sleep 300; :`
	detached = `trap "" TERM HUP INT IO; (setsid sleep 300 &); setsid sh -c "sleep 300; :" & sleep 300; :`
)

func TestNothingOutlivesAKill(t *testing.T) { inBothSessionLayouts(t, checkNothingOutlivesAKill) }

func checkNothingOutlivesAKill(t *testing.T, prefix []string) {
	const controller, reaper, agent, rank = "launch", "onecopy-reaper", "onecopy-agent", "sh"
	for _, c := range []struct {
		script  string
		victims []string
		code    int
	}{
		{detached, []string{controller}, 137},
		{detached, []string{reaper}, 1},
		{detached, []string{agent}, 1},
		{detached, []string{rank}, 137},
		{detached, []string{controller, agent}, 137},
		{detached, []string{controller, reaper}, 137},
		{wrapped, []string{controller, reaper, agent}, 137},
	} {
		t.Run(strings.Join(c.victims, "+"), func(t *testing.T) {
			t.Parallel()
			m := newMarker(t)
			p := harness.Start(t, slices.Concat(prefix, script(t, 2, c.script)), string(m))
			m.await(t, "sleep", 6)
			var pids []int
			for _, name := range c.victims {
				pids = append(pids, m.pids(t, name)...)
			}
			// All victims are stopped first, so that none can react to another's death. The agent is killed before the
			// reaper, because the reaper's death would orphan the agent's process group and so resume the agent.
			slices.Reverse(pids)
			for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
				for _, pid := range pids {
					_ = syscall.Kill(pid, signal)
				}
			}
			start := time.Now()
			m.awaitNone(t)
			t.Log("all gone after", time.Since(start))
			if got := p.Wait(); got.Code != c.code || c.code == 1 && !strings.Contains(got.Stderr, "agent") {
				t.Errorf("%+v", got)
			}
		})
	}
}

func TestBackgroundProcessesGetASecondAfterASuccess(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	got := harness.Run(t, script(t, 2, `setsid sleep 300 & (sleep 0.05; echo late) &`), string(m))
	expect(t, got, harness.Result{
		Stdout: "late\nlate\n",
		Stderr: "launch: killed background processes that still ran 1s after the last rank\n",
	})
	if left := m.processes(t); len(left) > 0 {
		t.Errorf("left running: %+v", left)
	}
}

func TestGraceLetsARankCheckpoint(t *testing.T) {
	t.Parallel()
	m, file := newMarker(t), filepath.Join(t.TempDir(), "checkpoint")
	// The wrappers die at once. Under them, rank 0 takes longer than a failure would allow, and rank 1 never ends.
	const text = `if [ $PMI_RANK = 0 ]; then on='sleep 1; echo saved >$FILE; exit'; fi
		sh -c "trap '$on' TERM; sleep 300 & wait"; :`
	p := harness.Start(t, script(t, 2, text, "--grace", "3s"), string(m), "FILE="+file)
	m.await(t, "sleep", 2)
	start := time.Now()
	p.Signal(syscall.SIGTERM)
	expect(t, p.Wait(), harness.Result{Code: 143})
	if saved, _ := os.ReadFile(file); string(saved) != "saved\n" || time.Since(start) < 3*time.Second {
		t.Errorf("after %v the checkpoint holds %q", time.Since(start), saved)
	}
	m.awaitNone(t)
}

func TestSecondInterruptKillsAtOnce(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	command := append([]string{"env", "--default-signal=INT"}, script(t, 2, wrapped, "--grace", "1h")...)
	p := harness.Start(t, command, string(m))
	m.await(t, "sleep", 6)
	harness.Eventually(t, "the job ends", func() bool {
		p.Signal(syscall.SIGINT)
		return len(m.processes(t)) == 0
	})
	expect(t, p.Wait(), harness.Result{Code: 130})
}

func TestSignalsThatDoNotEndTheJob(t *testing.T) {
	inBothSessionLayouts(t, checkSignalsThatDoNotEndTheJob)
}

func checkSignalsThatDoNotEndTheJob(t *testing.T, prefix []string) {
	m := newMarker(t)
	const text = `trap "" USR1; sleep 300 & trap "echo got" USR1; echo ready; while :; do wait; done`
	p := harness.Start(t, slices.Concat(prefix, []string{"nohup"}, script(t, 2, text)), string(m))
	p.AwaitOutput("ready", 2)
	m.await(t, "sleep", 2)
	p.Signal(syscall.SIGHUP)

	for _, step := range []struct {
		signal  syscall.Signal
		stopped int
	}{{syscall.SIGTSTP, 5}, {syscall.SIGCONT, 0}} { // launch, two shells and two sleeps
		p.Signal(step.signal)
		harness.Eventually(t, "the job follows "+step.signal.String(), func() bool {
			return len(slices.DeleteFunc(m.processes(t), func(s procfs.ProcStat) bool { return s.State != "T" })) == step.stopped
		})
	}
	p.Signal(syscall.SIGUSR1)
	p.AwaitOutput("got", 2)
	p.Signal(syscall.SIGTERM)
	expect(t, p.Wait(), harness.Result{Code: 143, Stdout: "ready\nready\ngot\ngot\n"})
}
