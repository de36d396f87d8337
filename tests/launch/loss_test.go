package launch

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// hostTimeout is short for the suite's sake, and long enough for a busy machine.
const hostTimeout = 1500 * time.Millisecond

func TestRemoteRanksEndWithTheLauncherOrTheirAgent(t *testing.T) {
	t.Parallel()
	// Stopping the two cats simulates a network outage, of which neither side is notified.
	const network = `cat | setsid sh -c "$2" | cat`
	for name, c := range map[string]struct {
		ssh, victim string
		signal      syscall.Signal
		code        int
		want        string
	}{
		"launch killed": {login, "launch", syscall.SIGKILL, 137, ""},
		"agent killed":  {login, "onecopy-agent", syscall.SIGKILL, 1, "launch: lost ranks 0-1 on a: its agent has ended"},
		"network cut":   {network, "cat", syscall.SIGSTOP, 1, "launch: lost ranks 0-1 on a: no answer for 1.5s"},
		"launch frozen": {login, "launch", syscall.SIGSTOP, 1, "launch: lost ranks 0-1 on a: its agent heard nothing from launch"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMarker(t)
			p := harness.Start(t, script(t, 2, detached, hosts("a", c.ssh, "--host-timeout", hostTimeout.String())...), string(m))
			m.await(t, "sleep", 6)
			for _, pid := range m.pids(t, c.victim) {
				harness.Check(t, syscall.Kill(pid, c.signal))
			}
			m.await(t, "sleep", 0)
			p.Signal(syscall.SIGCONT)
			if got := p.Wait(); got.Code != c.code || !strings.HasPrefix(got.Stderr, c.want) || strings.Count(got.Stderr, "\n") > 1 {
				t.Errorf("%+v", got)
			}
			m.awaitNone(t)
		})
	}
}

func TestStoppedLauncherDoesNotLoseAHost(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	p := harness.Start(t, script(t, 1, "exec cat", hosts("a", login, "--host-timeout", hostTimeout.String())...), string(m))
	m.await(t, "cat", 1)
	p.Signal(syscall.SIGTSTP)
	harness.Eventually(t, "launch and the rank are stopped", func() bool {
		states := ""
		for _, stat := range m.processes(t) {
			states += stat.State
		}
		return strings.Count(states, "T") == 2
	})
	time.Sleep(hostTimeout * 3 / 2)
	p.Signal(syscall.SIGCONT)
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{})
}

func TestBlockedReaderDoesNotLoseAHost(t *testing.T) {
	t.Parallel()
	flags := hosts("a,b", login, "--host-timeout", hostTimeout.String())
	m := newMarker(t)
	p := harness.Start(t, piped(`exec 7<&0; "$@" </dev/null | { read <&7; wc -c; }`,
		script(t, 2, "yes 123456789 | head -c 3000000", flags...)), string(m))
	m.await(t, "head", 2)
	time.Sleep(hostTimeout * 3 / 2)
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{Stdout: "6000000\n"})
}

func TestKeepGoingSurvivesALostHost(t *testing.T) {
	t.Parallel()
	const text = `case $PMI_RANK in 0) read line; echo survived;; 1) kill -9 $PPID;; esac`
	p := harness.Start(t, script(t, 2, text, hosts("a,b", login, "--keep-going")...))
	harness.Eventually(t, "launch reports the lost host", func() bool { return p.Stderr() != "" })
	_ = p.Stdin.Close()
	if got := p.Wait(); got.Code != 1 || got.Stdout != "survived\n" || !strings.HasPrefix(got.Stderr, "launch: lost rank 1 on b: ") {
		t.Errorf("%+v", got)
	}
}
