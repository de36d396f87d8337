package agent

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

// Open MPI does not speak PMI-1. Without its own launcher, each process silently becomes a singleton: a job with one
// rank. Inspecting the executable cannot detect Open MPI under a wrapper or an interpreter, so the agent makes Open MPI
// report itself. Two MCA parameters make MPI_Init write its settings to a pipe that the agent reads. The settings are
// about 20 KiB and the pipe holds one page, so a singleton blocks in MPI_Init until the job is ended.

// singletonHeader is in the comment that begins the settings, if MPI_COMM_WORLD has one rank.
const singletonHeader = "(out of a total of 1)"

// refuseOpenMPI arranges for the job to fail when one of its processes starts Open MPI as a singleton. It adds to the
// ranks' environment, so it must be called before preparePrograms.
func (a *agent) refuseOpenMPI() error {
	var c descriptorPairs
	settings, writeEnd := c.add(pipe()) // the write end stays open, so that no writer's exit ends the pipe
	if c.err != nil {
		return c.err
	}
	a.openMPISettings = settings
	if _, err := unix.FcntlInt(writeEnd, unix.F_SETPIPE_SZ, os.Getpagesize()); err != nil {
		return err
	}
	// Open MPI truncates the file that it is given, and a copy of the environment may outlive the agent, as in a batch
	// job that a rank submits. If the pid is then reused, /proc/PID/fd/N could name another process's file. A path
	// through a descriptor of /proc/self cannot.
	self, err := unix.Open("/proc/self", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	path := fmt.Sprintf("/proc/%d/fd/%d/fd/%d", os.Getpid(), self, writeEnd)
	target, err := os.Readlink(path)
	if err != nil {
		return err
	}
	a.spec.Env = append(a.spec.Env, "OMPI_MCA_mpi_show_mca_params=all", "OMPI_MCA_mpi_show_mca_params_file="+path)
	go func() {
		for lines := bufio.NewScanner(settings); lines.Scan(); {
			if !strings.Contains(lines.Text(), singletonHeader) {
				continue
			}
			if rank, name, found := findSingleton(a.spec, target); found {
				a.controller.Send(wire.Frame{Kind: wire.NotStarted, Rank: rank, Value: statusCannotRun, Data: fmt.Appendf(nil,
					"%q: it uses Open MPI, so each rank would run as a job of one; use Open MPI's mpirun, or build it with MPICH", name)})
				return
			}
		}
	}()
	return nil
}

// findSingleton returns the rank and the program name of a process that has the pipe open. It finds nothing if all such
// processes belong to an mpirun that a rank has started.
func findSingleton(spec wire.Spec, pipe string) (rank int, name string, found bool) {
	underMpirun := false
	for _, stat := range descendants() {
		process, err := procfs.NewProc(stat.PID)
		if err != nil {
			continue // the process has just exited
		}
		files, _ := process.FileDescriptorTargets()
		if !slices.Contains(files, pipe) {
			continue
		}
		env, _ := process.Environ()
		if valueOf(env, "PMIX_NAMESPACE") != "" {
			underMpirun = true
			continue
		}
		rank, _ = strconv.Atoi(valueOf(env, pmi.RankVariable))
		if rank < spec.First || rank >= spec.First+spec.Count {
			rank = spec.First
		}
		return rank, stat.Comm, true
	}
	// With pages of 64 KiB the pipe holds all the settings, so their writer may have closed it.
	return spec.First, spec.Apps[0].Command[0], !underMpirun
}

func valueOf(env []string, name string) string {
	for _, setting := range env {
		if value, ok := strings.CutPrefix(setting, name+"="); ok {
			return value
		}
	}
	return ""
}
