//go:build system

package slurm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

const (
	home       = "/home/" + guest.User
	tableBytes = 96 * size.MiB
)

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{"hold": hold, "take": take}) }

// hold MIB FILE reads each page of a shared table, and then keeps it until the file exists.
func hold(args []string) error {
	mebibytes, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		table, err := win.LoadOnce(ctx, world, mebibytes*size.MiB, func([]byte) error { return nil })
		if err != nil {
			return err
		}
		defer table.Close()
		var sum byte
		for page := range slices.Chunk(table.Data(), os.Getpagesize()) {
			sum += page[0]
		}
		fmt.Println("holding", sum)
		awaitFile(args[1])
		return nil
	})
}

// take MIB FILE keeps private memory until the file exists.
func take(args []string) error {
	mebibytes, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	_, err = unix.Mmap(-1, 0, mebibytes*size.MiB, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
	if err != nil {
		return err
	}
	fmt.Println("holding")
	awaitFile(args[1])
	return nil
}

func awaitFile(path string) {
	for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
		time.Sleep(200 * time.Millisecond)
	}
}

func taking(mebibytes int, until string) string {
	return strings.Join(harness.Program("take", strconv.Itoa(mebibytes), until), " ")
}

func holding(mebibytes int, until string) string {
	return "srun --mpi=pmi2 '" + strings.Join(harness.Program("hold", strconv.Itoa(mebibytes), until), "' '") + "'"
}

func write(t *testing.T, name, text string) {
	t.Helper()
	harness.Check(t, os.WriteFile(filepath.Join(home, name), []byte(text), 0o644))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(text)
}

// shell runs a line as the ordinary user would type it, at home.
func shell(t *testing.T, line string, env ...string) harness.Result {
	t.Helper()
	return harness.Succeed(t, guest.AsUser([]string{"sh", "-c", "cd; " + line}), env...)
}

type job struct {
	t  *testing.T
	id string
}

// submit runs a line that calls sbatch.
func submit(t *testing.T, line string) job {
	t.Helper()
	words := strings.Fields(shell(t, line).Stdout)
	j := job{t, words[len(words)-1]}
	t.Cleanup(func() {
		t.Logf("the output of job %s:\n%s", j.id, j.output())
		if t.Failed() {
			t.Log(harness.Run(t, []string{"ps", "-u", guest.User, "-o", "pid,stat,time,rss,wchan:20,args"}).Stdout)
			harness.Run(t, []string{"scancel", j.id})
		}
	})
	return j
}

func (j job) output() string {
	text, _ := os.ReadFile(home + "/slurm-" + j.id + ".out") // none until the job starts
	return string(text)
}

func (j job) awaitOutput(text string, count int) {
	j.t.Helper()
	harness.Eventually(j.t, "job "+j.id+" prints "+text, func() bool {
		time.Sleep(100 * time.Millisecond)
		return strings.Count(j.output(), text) >= count
	})
}

func (j job) field(format string) string {
	j.t.Helper()
	listed := harness.Succeed(j.t, []string{"squeue", "-h", "-t", "all", "-j", j.id, "-o", "%i " + format}).Stdout
	// For one component, squeue lists the others too.
	if _, own, found := strings.Cut(listed, j.id+" "); found {
		listed = j.id + " " + own
	}
	line, _, _ := strings.Cut(listed, "\n")
	_, value, _ := strings.Cut(line, " ")
	return value
}

func (j job) wantEnd(want string) {
	j.t.Helper()
	var state string
	harness.Eventually(j.t, "job "+j.id+" ends", func() bool {
		time.Sleep(time.Second) // each squeue call is expensive under emulation
		state = j.field("%T")
		return !slices.Contains([]string{"PENDING", "RUNNING", "COMPLETING"}, state)
	})
	if (state == "COMPLETED") != (want == "COMPLETED") {
		j.t.Fatalf("job %s is %s, want %s", j.id, state, want)
	}
}

// restartNodes restarts Slurm with these lines added to its slurm.conf, and with no limits in cgroups.
func restartNodes(t *testing.T, lines site) {
	t.Helper()
	awaitIdleNodes(t, 2)
	harness.Succeed(t, []string{"scontrol", "shutdown"})
	harness.Eventually(t, "Slurm's daemons end", func() bool {
		time.Sleep(100 * time.Millisecond)
		all, err := procfs.AllProcs()
		harness.Check(t, err)
		return !slices.ContainsFunc(all, func(p procfs.Proc) bool {
			stat, err := p.Stat()
			return err == nil && stat.State != "Z" && (stat.Comm == "slurmd" || stat.Comm == "slurmctld")
		})
	})
	harness.Check(t, os.WriteFile("/etc/slurm/slurm.conf", []byte(read(t, "/run/guest/slurm.conf")+string(lines)), 0o644))
	harness.Check(t, os.WriteFile("/etc/slurm/cgroup.conf", []byte("IgnoreSystemd=yes\nConstrainRAMSpace=no\n"), 0o644))
	harness.Succeed(t, []string{"sh", "-ec",
		"PATH=$PATH:/usr/sbin; exec </dev/null >/dev/null 2>&1; slurmctld; slurmd -N n1 & slurmd -N n2; wait $!"})
	awaitIdleNodes(t, 2)
}

func awaitIdleNodes(t *testing.T, count int) {
	t.Helper()
	harness.Eventually(t, "the nodes take jobs", func() bool {
		return harness.Run(t, []string{"sinfo", "-h", "-t", "idle", "-o", "%D %t"}).Stdout == strconv.Itoa(count)+" idle\n"
	})
}
