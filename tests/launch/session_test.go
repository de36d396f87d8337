package launch

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// onOneCPU returns the words that confine a command to one CPU.
func onOneCPU(t *testing.T) []string {
	t.Helper()
	var allowed unix.CPUSet
	harness.Check(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	return []string{"taskset", "-c", fmt.Sprint(cpu)}
}

// inBothSessionLayouts runs check once with each of two ranks in its own session, and once with both in one session.
// The check must put prefix before launch's command line.
func inBothSessionLayouts(t *testing.T, check func(t *testing.T, prefix []string)) {
	t.Parallel()
	for name, prefix := range map[string][]string{"own sessions": nil, "one session": onOneCPU(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, prefix)
		})
	}
}

func TestAScriptsRanksLeadSessionsUnlessTheyOutnumberTheCPUs(t *testing.T) {
	t.Parallel()
	command := script(t, 2, `cut -d" " -f6 /proc/$$/stat`)
	if got := harness.Succeed(t, command).Stdout; len(countLines(got)) != min(2, runtime.NumCPU()) {
		t.Errorf("with a CPU for each rank, the sessions are %q", got)
	}
	if got := harness.Succeed(t, slices.Concat(onOneCPU(t), command)).Stdout; len(countLines(got)) != 1 {
		t.Errorf("on one CPU, the sessions are %q", got)
	}
}

func TestAGoProgramsRanksShareASession(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	// The Go program is another launch.
	p := harness.Start(t, harness.Launch(t, 2, script(t, 1, "exec sleep 300")), string(m))
	m.await(t, "sleep", 2)
	var sessions []int
	for _, process := range m.processes(t) {
		if process.Comm == "launch" && process.PID != p.Pid {
			sessions = append(sessions, process.Session)
		}
	}
	if len(sessions) != 2 || sessions[0] != sessions[1] {
		t.Errorf("the sessions are %v", sessions)
	}
}
