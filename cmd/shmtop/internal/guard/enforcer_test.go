package guard

import (
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/accounting"
)

func TestOnlyConfirmedReadingsCount(t *testing.T) {
	// Each letter is a reading: o is over the limit and w is within it. A capital is an incomplete reading, and ? has
	// no figure.
	for readings, want := range map[string]string{
		"o": "", "owowow": "", "WWW???": "", "oow": "warning", "ooo": "warning would", "OOO": "warning would", "oW?o": "warning",
	} {
		var steps []string
		e := Enforcer{Policy: Policy{DryRun: true}, Limit: 100, Say: func(text string) {
			if strings.HasPrefix(text, "warning") {
				steps = append(steps, "warning")
			} else if strings.Contains(text, "would send TERM") {
				steps = append(steps, "would")
			}
		}}
		for _, r := range readings {
			need := map[rune]*int64{'o': new(int64(101)), 'O': new(int64(101)), 'w': new(int64(100)), 'W': new(int64(1))}[r]
			e.Observe(accounting.Job{Attributed: need, Complete: r == 'o' || r == 'w'})
		}
		if got := strings.Join(steps, " "); got != want {
			t.Errorf("%s: got %q, want %q", readings, got, want)
		}
	}
}

// startMember starts a process of a job, with a shell script that ends by running cat. It returns once cat is running.
func startMember(t *testing.T, script string) (*exec.Cmd, accounting.Process) {
	t.Helper()
	child := exec.Command("sh", "-c", script)
	output, err := child.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	input, err := child.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = input.Write([]byte{0}) // a failure shows in the read
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	proc, _ := procfs.NewProc(child.Process.Pid)
	stat, err := proc.Stat()
	if err != nil {
		t.Fatal(err)
	}
	return child, accounting.Process{PID: proc.PID, Started: stat.Starttime}
}

func TestKillWaitsForTheGracePeriod(t *testing.T) {
	for grace, want := range map[time.Duration]syscall.Signal{0: syscall.SIGKILL, time.Hour: syscall.SIGALRM} {
		child, member := startMember(t, `trap "" TERM; exec cat`)
		e := Enforcer{Policy: Policy{Grace: grace}, Limit: 1, Say: func(string) {}}
		for range stopAt + 1 {
			e.Observe(accounting.Job{Attributed: new(int64(2)), Processes: []accounting.Process{member}})
		}
		_ = child.Process.Signal(syscall.SIGALRM) // the first fatal signal is the one that is reported
		_ = child.Wait()
		if got := child.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != want {
			t.Errorf("with a grace period of %v, the process died of %v, want %v", grace, got, want)
		}
	}
}

func TestWhoIsSignalled(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*accounting.Process)
		want   syscall.Signal
	}{
		"a member":          {func(*accounting.Process) {}, syscall.SIGTERM},
		"a reused pid":      {func(p *accounting.Process) { p.Started-- }, syscall.SIGALRM},
		"an exempt process": {func(p *accounting.Process) { p.Name = "exempt" }, syscall.SIGALRM},
		"Slurm's daemon":    {func(p *accounting.Process) { p.SlurmDaemon = true }, syscall.SIGALRM},
	} {
		child, member := startMember(t, "exec cat")
		c.change(&member)
		e := Enforcer{Limit: 1, Say: func(string) {}, Exempt: func(int) bool { return member.Name == "exempt" }}
		for range stopAt {
			e.Observe(accounting.Job{Attributed: new(int64(2)), Processes: []accounting.Process{member}})
		}
		_ = child.Process.Signal(syscall.SIGALRM) // the first fatal signal is the one that is reported
		_ = child.Wait()
		if got := child.ProcessState.Sys().(syscall.WaitStatus).Signal(); got != c.want {
			t.Errorf("%s died of %v, want %v", name, got, c.want)
		}
	}
}
