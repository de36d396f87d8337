package launch

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// startOnTerminal starts a command on a terminal of 31 rows and 97 columns, which adds no carriage returns.
func startOnTerminal(t *testing.T, command []string) (cmd *exec.Cmd, master *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	harness.Check(t, err)
	master = os.NewFile(uintptr(fd), "terminal")
	t.Cleanup(func() { _ = master.Close() })
	harness.Check(t, master.SetReadDeadline(time.Now().Add(harness.Timeout)))
	harness.Check(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	harness.Check(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 97}))
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	harness.Check(t, err)
	modes.Oflag &^= unix.OPOST
	harness.Check(t, unix.IoctlSetTermios(fd, unix.TCSETS, modes))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	harness.Check(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Check(t, err)
	defer terminal.Close()

	cmd = exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	harness.Check(t, cmd.Start())
	return cmd, master
}

// runOnTerminal returns all that a command shows on a terminal.
func runOnTerminal(t *testing.T, command []string) string {
	t.Helper()
	cmd, master := startOnTerminal(t, command)
	screen, err := io.ReadAll(master)
	if !errors.Is(err, unix.EIO) {
		t.Fatalf("after %q: %v", screen, err)
	}
	_ = cmd.Wait() // a failure shows on the screen
	return string(screen)
}

func TestTerminal(t *testing.T) {
	t.Parallel()
	const text = `[ $PMI_RANK = 1 ] && exec sleep 300
		trap "echo interrupted; exit" INT; printf "name? "; read name; echo "hello $name"; read more`
	cmd, master := startOnTerminal(t, append([]string{"env", "--default-signal=INT"}, script(t, 2, text)...))
	screen, buffer := "", make([]byte, 100)
	for _, step := range [][2]string{{"", "name? "}, {"Ada\n", "hello Ada"}, {"\x03", "interrupted"}} {
		_, err := master.WriteString(step[0])
		harness.Check(t, err)
		for !strings.Contains(screen, step[1]) {
			n, err := master.Read(buffer)
			screen += string(buffer[:n])
			if err != nil {
				t.Fatalf("no %q in %q: %v", step[1], screen, err)
			}
		}
	}
	if err := cmd.Wait(); fmt.Sprint(err) != "signal: interrupt" {
		t.Errorf("launch ended with %v", err)
	}
}

func TestALineInStdiosBufferReachesTheTerminalWhenAnotherRankFails(t *testing.T) {
	t.Parallel()
	// Rank 0's sed prints through stdio, lets rank 1 fail by opening the FIFO, and waits for more input.
	const text = `if [ $PMI_RANK = 1 ]; then : >$GATE; exit 3; fi
		{ echo step 1 done; echo; sleep 300; } | sed -n -e 1p -e "2r $GATE"`
	gate := filepath.Join(t.TempDir(), "gate")
	harness.Check(t, unix.Mkfifo(gate, 0o600))
	got := runOnTerminal(t, script(t, 2, text, "--env", "GATE="+gate))
	if want := "step 1 done\nlaunch: rank 1 exited with status 3\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRanksHaveATerminalWhereLaunchHasOne(t *testing.T) {
	t.Parallel()
	// The sizes go to a file, since any stream may be redirected.
	const text = `exec 8>&1 9>&2; echo "$(stty size <&8 2>&- || echo pipe), $(stty size <&9 2>&- || echo pipe)" >>$SIZES`
	for _, c := range []struct {
		shell string
		flags []string
		want  string
	}{
		{`"$@"`, nil, "31 97, 31 97\n"},
		{`"$@"`, hosts("a,b", login), "31 97, 31 97\n"},
		{`"$@" | cat`, nil, "pipe, 31 97\n"},
		{`"$@" 2>/dev/null`, nil, "31 97, pipe\n"},
		{`"$@" 2>&1 | cat`, nil, "pipe, pipe\n"},
		{`"$@"`, []string{"--output-dir", t.TempDir()}, "pipe, pipe\n"},
	} {
		file := filepath.Join(t.TempDir(), "sizes")
		screen := runOnTerminal(t, piped(c.shell, script(t, 2, text, append(c.flags, "--env", "SIZES="+file)...)))
		if got, _ := os.ReadFile(file); string(got) != c.want+c.want {
			t.Errorf("%s with %q: got %q, want %q twice; the screen has %q", c.shell, c.flags, got, c.want, screen)
		}
	}
}

func TestOutputReachesATerminalExactly(t *testing.T) {
	t.Parallel()
	file, data := filepath.Join(t.TempDir(), "data"), make([]byte, 256<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	harness.Check(t, os.WriteFile(file, data, 0o600))
	if got := runOnTerminal(t, harness.Launch(t, 1, []string{"cat", file})); got != string(data) {
		t.Errorf("%d bytes have become %d others", len(data), len(got))
	}
}
