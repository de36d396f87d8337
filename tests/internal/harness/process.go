package harness

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Timeout is the longest that a test waits for anything. It is long, because it only has to catch hangs.
const Timeout = 2 * time.Minute

// Process is a running command. It is killed when its test ends.
type Process struct {
	Pid   int
	Stdin io.WriteCloser

	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	ended          chan struct{}
}

// Result is how a command ended. Code is 128 plus the signal's number if one killed it.
type Result struct {
	Code           int
	Stdout, Stderr string
}

// Start starts a command, with env ("NAME=value") added to the test's environment.
func Start(t testing.TB, command []string, env ...string) *Process {
	t.Helper()
	p := &Process{t: t, cmd: exec.Command(command[0], command[1:]...), ended: make(chan struct{})}
	// The race detector would sleep for a second at every exit.
	p.cmd.Env = append(append(os.Environ(), "GORACE=atexit_sleep_ms=0"), env...)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.WaitDelay = 5 * time.Second // a leftover child may hold the pipes open
	var err error
	p.Stdin, err = p.cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.Pid = p.cmd.Process.Pid
	go func() {
		_ = p.cmd.Wait() // Wait reads the outcome from ProcessState
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.Signal(syscall.SIGKILL)
		<-p.ended
	})
	return p
}

// Run runs a command to its end, with empty input.
func Run(t testing.TB, command []string, env ...string) Result {
	t.Helper()
	p := Start(t, command, env...)
	_ = p.Stdin.Close()
	return p.Wait()
}

// Succeed is Run for a command that must exit with 0.
func Succeed(t testing.TB, command []string, env ...string) Result {
	t.Helper()
	result := Run(t, command, env...)
	if result.Code != 0 {
		t.Fatalf("%q exited with %d\n%s%s", command, result.Code, result.Stdout, result.Stderr)
	}
	return result
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Stdout returns what the process has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the errors that the process has printed so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// AwaitOutput waits until text appears count times in the standard output, and returns that output.
func (p *Process) AwaitOutput(text string, count int) string {
	p.t.Helper()
	printed := func() bool { return strings.Count(p.Stdout(), text) >= count }
	if !poll(func() bool { return printed() || p.hasEnded() }) || !printed() {
		p.t.Fatalf("%q did not print %q %d times\n%s%s", p.cmd.Args, text, count, p.Stdout(), p.Stderr())
	}
	return p.Stdout()
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	if !poll(p.hasEnded) {
		p.t.Fatalf("%q hangs\n%s%s", p.cmd.Args, p.Stdout(), p.Stderr())
	}
	code := p.cmd.ProcessState.ExitCode()
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		code = 128 + int(status.Signal())
	}
	return Result{code, p.Stdout(), p.Stderr()}
}

func (p *Process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Eventually waits until a state is reached. What describes the state, for the failure message.
func Eventually(t testing.TB, what string, reached func() bool) {
	t.Helper()
	if !poll(reached) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func poll(reached func() bool) bool {
	for deadline := time.Now().Add(Timeout); !reached(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
