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
	// hangUpPatience is how long ssh or srun gets to end after its input has, and then again after SIGTERM.
	hangUpPatience = 2 * time.Second
	maxComplaint   = 400
)

// link is the process through which an agent is reached: its reaper, ssh or srun.
type link struct {
	cmd       *exec.Cmd
	remote    bool
	input     *os.File // closing it makes the agent kill all that it runs
	output    *os.File
	exited    chan struct{}
	complaint tail // the standard error of a remote link
	closing   sync.Once
}

func startLink(cmd *exec.Cmd, remote bool) (*link, error) {
	theirInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOutput.Close()

	l := &link{cmd: cmd, remote: remote, input: input, output: output, exited: make(chan struct{})}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirInput, theirOutput, os.Stderr
	// In a session of its own, so that signals from the terminal reach the ranks once, through the controller.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if remote {
		cmd.SysProcAttr.Pdeathsig = unix.SIGTERM // one that is still connecting would not see its input end
		cmd.Stderr = &l.complaint
		cmd.WaitDelay = 200 * time.Millisecond // ssh's ControlPersist holds the pipe open
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // a missing Done frame tells of a bad end
		_ = input.Close()
		close(l.exited)
	}()
	return l, nil
}

// close ends the link and waits for that. A remote one gets patience to end by itself.
func (l *link) close(patience time.Duration) {
	l.closing.Do(func() {
		_ = l.input.Close()
		if !l.remote {
			_ = l.output.Close() // the agent must not wait to send what nobody reads
			<-l.exited
			return
		}
		defer l.output.Close()
		for _, signal := range []syscall.Signal{unix.SIGTERM, unix.SIGKILL} {
			select {
			case <-l.exited:
				return
			case <-time.After(patience):
				_ = unix.Kill(-l.cmd.Process.Pid, signal)
				_ = unix.Kill(-l.cmd.Process.Pid, unix.SIGCONT)
				patience = hangUpPatience
			}
		}
		<-l.exited
	})
}

// lastWords says why a closed link has ended, in at most so many of its own last lines.
func (l *link) lastWords(most int) string {
	lines := strings.FieldsFunc(l.complaint.take(), func(r rune) bool { return r == '\n' || r == '\r' })
	switch {
	case len(lines) > 0:
		return strings.Map(printable, strings.Join(lines[max(0, len(lines)-most):], "; "))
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

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-maxComplaint):]
	return len(p), nil
}

// take returns the text, and forgets it.
func (t *tail) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := string(t.text)
	t.text = nil
	return text
}
