package controller

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	// closeTimeout is how long ssh or srun gets to exit after its input is closed, and again after SIGTERM.
	closeTimeout  = 2 * time.Second
	maxStderrTail = 400
)

// link is the child process through which the controller talks to an agent: the local reaper, ssh or srun.
type link struct {
	cmd       *exec.Cmd
	remote    bool
	input     *os.File // closing this pipe makes the agent kill the node's processes
	output    *os.File
	exited    chan struct{}
	stderr    tail // the standard error of a remote link
	closeOnce sync.Once
}

func startLink(cmd *exec.Cmd, remote bool) (*link, error) {
	childInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childInput.Close()
	output, childOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childOutput.Close()

	l := &link{cmd: cmd, remote: remote, input: input, output: output, exited: make(chan struct{})}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = childInput, childOutput, os.Stderr
	// The child gets its own session, so that signals from the terminal reach the ranks only once, through the
	// controller.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if remote {
		cmd.SysProcAttr.Pdeathsig = unix.SIGTERM // an ssh that is still connecting would not notice that its input is closed
		cmd.Stderr = &l.stderr
		cmd.WaitDelay = 200 * time.Millisecond // ssh's ControlPersist holds the pipe open
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // a failure is detected by the missing Done frame
		_ = input.Close()
		close(l.exited)
	}()
	return l, nil
}

// close ends the link and waits for its process to exit. A remote link gets timeout to exit by itself before SIGTERM.
// Any goroutine may call close, more than once.
func (l *link) close(timeout time.Duration) {
	l.closeOnce.Do(func() {
		_ = l.input.Close()
		if !l.remote {
			_ = l.output.Close() // or the agent could block on a pipe that nobody reads
			<-l.exited
			return
		}
		defer l.output.Close()
		for _, signal := range []syscall.Signal{unix.SIGTERM, unix.SIGKILL} {
			select {
			case <-l.exited:
				return
			case <-time.After(timeout):
				_ = unix.Kill(-l.cmd.Process.Pid, signal)
				_ = unix.Kill(-l.cmd.Process.Pid, unix.SIGCONT)
				timeout = closeTimeout
			}
		}
		<-l.exited
	})
}

// exitReason says why the link has ended, using at most maxLines of the last lines of its standard error. The link must
// be closed.
func (l *link) exitReason(maxLines int) string {
	lines := strings.FieldsFunc(l.stderr.take(), func(r rune) bool { return r == '\n' || r == '\r' })
	switch {
	case len(lines) > 0:
		return strings.Map(printable, strings.Join(lines[max(0, len(lines)-maxLines):], "; "))
	case l.cmd.ProcessState.Success():
		return "its agent has ended"
	}
	return fmt.Sprintf("its agent or the connection has ended (%v)", l.cmd.ProcessState)
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}

// tail is a writer that keeps only the last maxStderrTail bytes.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-maxStderrTail):]
	return len(p), nil
}

// take returns the text and clears it.
func (t *tail) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.text)
	t.text = nil
	return text
}
