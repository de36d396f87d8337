//go:build system

// Package live tests shmtop's live view in a real terminal, which tmux provides.
package live

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{"hold": hold}) }

// hold has every rank read a shared table of 200 MiB, and keep it until rank 0's input ends.
func hold([]string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		table, err := win.LoadOnce(ctx, world, 200*size.MiB, func([]byte) error { return nil })
		if err != nil {
			return err
		}
		defer table.Close()
		var sum byte
		for i := 0; i < len(table.Data()); i += os.Getpagesize() {
			sum += table.Data()[i]
		}
		fmt.Println("holding", sum)
		if world.Rank() == 0 {
			if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
				return err
			}
		}
		return world.Barrier(ctx)
	})
}

// session runs its arguments, and then says how they ended and whether the terminal's settings are as before.
const session = `before=$(stty -g)
sh -c 'echo $$ >"$0"; exec "$@"' "$0" "$@"
status=$?
[ "$(stty -g)" = "$before" ] && echo "status $status, settings restored"
exec cat`

// terminal is a tmux server of the test's own, with shmtop in its one window.
type terminal struct {
	t               *testing.T
	socket, pidFile string
}

func watch(t *testing.T, pid int, env ...string) *terminal {
	dir := t.TempDir()
	term := &terminal{t, filepath.Join(dir, "s"), filepath.Join(dir, "pid")}
	args := append([]string{"new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", session, term.pidFile, "env", "-u", "NO_COLOR"}, env...)
	term.tmux(append(args, harness.Binary(t, "cmd/shmtop"), "--pid", strconv.Itoa(pid))...)
	t.Cleanup(func() { term.tmux("kill-server") })
	term.await(`q quit`)
	return term
}

func (term *terminal) tmux(args ...string) string {
	term.t.Helper()
	return harness.Succeed(term.t, append([]string{"tmux", "-u", "-f", os.DevNull, "-S", term.socket}, args...)).Stdout
}

func (term *terminal) await(pattern string) {
	term.t.Helper()
	want, previous := regexp.MustCompile(pattern), ""
	harness.Eventually(term.t, "the screen to match "+pattern, func() bool {
		screen := term.tmux("capture-pane", "-p")
		if screen != previous {
			term.t.Log("\n" + screen)
		}
		previous = screen
		return want.MatchString(screen)
	})
}

func (term *terminal) coloured() bool {
	return regexp.MustCompile(`\x1b\[(\d+;)*3[0-8][;m]`).MatchString(term.tmux("capture-pane", "-p", "-e"))
}

func (term *terminal) awaitRestored() {
	term.t.Helper()
	term.await(`status 0, settings restored`)
	if got := term.tmux("display-message", "-p", "alternate #{alternate_on}, cursor #{cursor_flag}"); got != "alternate 0, cursor 1\n" {
		term.t.Errorf("shmtop left the terminal with %s", got)
	}
}

func TestLiveView(t *testing.T) {
	job := harness.Start(t, harness.Launch(t, 5, harness.Program("hold", "計算\x1b[2J\n")))
	job.AwaitOutput("holding", 5)

	t.Run("Ctrl-C without colour", func(t *testing.T) {
		term := watch(t, job.Pid, "NO_COLOR=1")
		if term.coloured() {
			t.Error("the view has colour in spite of NO_COLOR")
		}
		term.tmux("send-keys", "C-c")
		term.awaitRestored()
	})

	t.Run("SIGTERM", func(t *testing.T) {
		term := watch(t, job.Pid)
		text, err := os.ReadFile(term.pidFile)
		if err != nil {
			t.Fatal(err)
		}
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			t.Fatal(err)
		}
		if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		term.awaitRestored()
	})

	t.Run("a job to its end", func(t *testing.T) {
		term := watch(t, job.Pid)
		// One copy as the total and the need, and five as the sum of RSS.
		term.await(`▸\S+ .* 2\d\d MiB +2\d\d MiB +1(\.\d)? GiB `)
		if !term.coloured() {
			t.Error("the view has no colour")
		}
		term.tmux("resize-window", "-x", "20", "-y", "3")
		term.await(`^ JOB +TOTAL`)
		term.tmux("resize-window", "-x", "200", "-y", "50")
		term.await(`USER +PROCS +TOTAL▾ +NEED`)
		term.await(`▸\S+ .* 1(\.\d)? GiB +[89]\d\d MiB`) // four copies are saved
		term.tmux("send-keys", "Enter")
		term.await(`memfd +200 MiB +5 `)
		term.await(regexp.QuoteMeta(`計算\x1b[2J\n`))

		if err := job.Stdin.Close(); err != nil {
			t.Fatal(err)
		}
		job.Wait()
		term.await(`ended at \d\d:\d\d:\d\d`)
		term.tmux("send-keys", "q")
		term.awaitRestored()
	})
}
