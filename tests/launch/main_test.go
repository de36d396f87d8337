// Package launch tests launch on real processes.
package launch

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/launch/results"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are CPUs.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	harness.Main(m, harness.Programs{
		"exchange": exchange, "misbehave": misbehave, "domino": domino, "fail-slowly": failSlowly, results.Name: results.Main,
	})
}

// exchange has each rank put a PMI value, and print the value of the next rank.
func exchange([]string) error {
	ctx := context.Background()
	c, err := pmi.FromEnv()
	if err != nil {
		return err
	}
	if err := errors.Join(c.Put(ctx, fmt.Sprint(c.Rank), fmt.Append(nil, "from ", c.Rank)), c.Barrier(ctx)); err != nil {
		return err
	}
	value, err := c.Get(ctx, fmt.Sprint((c.Rank+1)%c.Size))
	fmt.Printf("%d of %d got %s\n", c.Rank, c.Size, value)
	return errors.Join(err, c.Finalize(ctx))
}

// misbehave has rank 1 do what args say, while the others wait for it in the barrier.
func misbehave(args []string) error {
	ctx := context.Background()
	if args[0] == "never-join" && os.Getenv(pmi.RankVariable) == "1" {
		return nil
	}
	c, err := pmi.FromEnv()
	if err != nil {
		return err
	}
	if c.Rank != 1 {
		return c.Barrier(ctx)
	}
	switch args[0] {
	case "exit":
		return nil
	case "abort":
		code, _ := strconv.Atoi(args[1])
		c.Abort(code, "out of \x1b[2Jluck")
		return nil
	case "hang-up":
		err = c.Close()
	case "hang-up-and-explain":
		_ = c.Close()
		time.Sleep(150 * time.Millisecond)
		fmt.Fprintln(os.Stderr, "my last words")
		os.Exit(9)
	case "finalize":
		err = c.Finalize(ctx)
	case "join-again":
		_, err = pmi.FromEnv()
	}
	if err == nil {
		time.Sleep(harness.Timeout)
	}
	return err
}

// domino has rank 2 die, by SIGKILL or with status 3, while the other ranks watch it through their own sockets. They
// then report its death to launch, as the library does, and exit with 1.
func domino(args []string) error {
	ctx, address := context.Background(), "@domino-"+os.Getenv(jobenv.Job)
	c, err := pmi.FromEnv()
	if err != nil {
		return err
	}
	if c.Rank == 2 {
		listener, err := net.Listen("unix", address)
		if err := errors.Join(err, c.Barrier(ctx), c.Barrier(ctx)); err != nil {
			return err
		}
		if args[0] == "kill" {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		c.CloseFailed()
		_ = listener.Close()
		os.Exit(3)
	}
	errBarrier := c.Barrier(ctx)
	peer, err := net.Dial("unix", address)
	if err := errors.Join(errBarrier, err, c.Barrier(ctx)); err != nil {
		return err
	}
	_, _ = peer.Read(make([]byte, 1))
	c.Report(pmi.PeerError{Peer: 2, Dead: true})
	c.CloseFailed()
	return errors.New("rank 2 is gone")
}

// script returns the command line that runs a shell script as n ranks.
func script(t *testing.T, n int, text string, flags ...string) []string {
	t.Helper()
	return harness.Launch(t, n, []string{"sh", "-c", text}, flags...)
}

// piped returns the command line that runs a bash script in which "$@" is command.
func piped(text string, command []string) []string {
	return append([]string{"bash", "-o", "pipefail", "-c", text, "bash"}, command...)
}

func expect(t *testing.T, got, want harness.Result) {
	t.Helper()
	if got != want {
		t.Errorf("got  %#v\nwant %#v", got, want)
	}
}

// marker is an environment setting that distinguishes one test's processes from all others.
type marker string

func newMarker(t *testing.T) marker {
	return marker(fmt.Sprintf("LAUNCHER_TEST=%d/%s", os.Getpid(), t.Name()))
}

// processes returns the marked processes that have not ended.
func (m marker) processes(t *testing.T) []procfs.ProcStat {
	t.Helper()
	all, err := procfs.AllProcs()
	if err != nil {
		t.Fatal(err)
	}
	var marked []procfs.ProcStat
	for _, p := range all {
		env, _ := p.Environ()
		if strings.Contains(strings.Join(env, "\n")+"\n", string(m)+"\n") {
			if stat, err := p.Stat(); err == nil {
				marked = append(marked, stat)
			}
		}
	}
	return marked
}

// pids returns the pids of the marked processes that have the given name.
func (m marker) pids(t *testing.T, name string) (pids []int) {
	t.Helper()
	for _, p := range m.processes(t) {
		if p.Comm == name {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (m marker) await(t *testing.T, name string, count int) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint(count, " of ", name, " run"), func() bool { return len(m.pids(t, name)) == count })
}

func (m marker) awaitNone(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "no process is left", func() bool { return len(m.processes(t)) == 0 })
}
