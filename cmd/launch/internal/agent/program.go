package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/slurm"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// The statuses with which a shell reports that it could not run a command.
const (
	statusCannotRun = 126
	statusNotFound  = 127
)

// program holds what a node's ranks of one wire.App have in common.
type program struct {
	spec      wire.Spec
	app       wire.App
	path      string     // empty until prepare has found the executable
	cores     []core     // nil unless ranks are bound
	gpus      [][]string // for each of the node's ranks, the settings that name its GPUs
	env       []string
	inherited []uintptr // descriptors from 3 up that launch's caller left open; the PMI socket follows them

}

// programs are the programs of one node, in the order of their ranks.
type programs []*program

// preparePrograms returns the node's programs. If it returns an error, the last program is the one that failed.
func preparePrograms(spec wire.Spec) (all programs, err error) {
	if spec.AllowHugePages {
		thp.Allow()
	}
	setAll(spec.Env)
	common := os.Environ()
	for _, app := range spec.Apps {
		p := &program{spec: spec, app: app}
		all = append(all, p)
		if err := p.prepare(); err != nil {
			return all, err
		}
		os.Clearenv()
		setAll(common)
	}
	return all, nil
}

func (all programs) forRank(rank int) *program {
	return all[slices.IndexFunc(all, func(p *program) bool { return rank < p.app.First+p.app.Count })]
}

func setAll(env []string) {
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		_ = os.Setenv(name, value) // Setenv refuses only names that no program could look up
	}
}

// prepare changes this process to the app's directory and environment, finds the executable there, and builds the
// ranks' environment.
func (p *program) prepare() (err error) {
	spec, dir := p.spec, p.app.Dir
	setAll(p.app.Env)
	if dir != "" {
		if err := errors.Join(unix.Chdir(dir), os.Setenv("PWD", dir)); err != nil {
			return fmt.Errorf("cannot enter the working directory %q: %s", dir, err.Error())
		}
	}
	if spec.Bind != wire.BindNone {
		p.cores, err = usableCores()
		if err != nil {
			return err
		}
	}
	p.gpus, err = slurm.BindGPUs(spec.Count, slices.Concat(spec.Env, p.app.Env))
	if err != nil {
		return err
	}
	// A "." in PATH is the user's choice, as in a shell.
	path, err := exec.LookPath(p.app.Command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return err
	}
	p.path = path
	for fd := uintptr(3); isInherited(fd); fd++ {
		p.inherited = append(p.inherited, fd)
	}

	own := []string{fmt.Sprint(pmi.FDVariable, "=", 3+len(p.inherited)), fmt.Sprint(pmi.SizeVariable, "=", spec.Size)}
	if os.Getenv("GOMAXPROCS") == "" {
		cpus := runtime.GOMAXPROCS(0)
		if spec.Bind == wire.BindOneCore {
			cpus = min(cpus, spec.Count*len(p.cores[0].cpus))
		}
		own = append(own, fmt.Sprint("GOMAXPROCS=", threadsPerRank(cpus, spec.Count)))
	}
	own = append(own, fmt.Sprint("MPI_LOCALNRANKS=", spec.Count), fmt.Sprint("OMPI_COMM_WORLD_LOCAL_SIZE=", spec.Count))
	own = append(own, heapSettings(spec.Count)...)
	// If an outer launcher has left these two variables, MPICH would try to join that launcher's job.
	dropped := []string{"PMI_PORT", "PMIX_NAMESPACE"}
	for _, setting := range slices.Concat(own, p.rankEnv(spec.First)) {
		dropped = append(dropped, variableOf(setting))
	}
	p.env = slices.DeleteFunc(os.Environ(), func(s string) bool { return slices.Contains(dropped, variableOf(s)) })
	p.env = append(p.env, own...)
	return nil
}

// rankEnv returns the settings that differ from rank to rank.
func (p *program) rankEnv(rank int) []string {
	local := rank - p.spec.First
	env := []string{
		fmt.Sprint(pmi.RankVariable, "=", rank), fmt.Sprint("MPI_LOCALRANKID=", local), fmt.Sprint("OMPI_COMM_WORLD_LOCAL_RANK=", local),
	}
	// The inherited values describe the batch script or the agent's step, so they are replaced. Outside Slurm they are
	// not set, because programs would then assume that they run under Slurm.
	if os.Getenv("SLURM_JOB_ID")+os.Getenv("SLURM_PROCID")+os.Getenv("SLURM_LOCALID") != "" {
		env = append(env, fmt.Sprint("SLURM_PROCID=", rank), fmt.Sprint("SLURM_LOCALID=", local))
	}
	env = append(env, p.gpus[local]...)
	if nodes := p.spec.SimulatedNodes; nodes > 0 {
		env = append(env, fmt.Sprint(jobenv.Node, "=", rank*nodes/p.spec.Size))
	}
	return env
}

func variableOf(setting string) string {
	name, _, _ := strings.Cut(setting, "=")
	return name
}

func isInherited(fd uintptr) bool {
	flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// threadsPerRank returns a rank's GOMAXPROCS: its share of the CPUs, but at least 2. With a single thread, a rank that
// computes would delay its own messages.
func threadsPerRank(cpus, ranks int) int { return max(2, (cpus+ranks-1)/ranks) }

// spawn starts one rank and returns its pid. It must run on the main goroutine, which is locked to its thread.
func (p *program) spawn(number int, ownSession bool, stdin, stdout, stderr, socket uintptr) (int, error) {
	if p.cores != nil {
		// The rank inherits this thread's affinity. Changing it is harmless, since the thread only starts and reaps
		// ranks.
		index, shares := number-p.spec.First, p.spec.Count
		if p.spec.Bind == wire.BindOneCore {
			index, shares = index%len(p.cores), len(p.cores)
		}
		if err := unix.SchedSetaffinity(0, shareOf(p.cores, index, shares)); err != nil {
			return 0, err
		}
	}
	return syscall.ForkExec(p.path, p.app.Command, &syscall.ProcAttr{
		Dir:   p.app.Dir,
		Env:   slices.Concat(p.env, p.rankEnv(number)),
		Files: slices.Concat([]uintptr{stdin, stdout, stderr}, p.inherited, []uintptr{socket}),
		Sys:   &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL, Setsid: ownSession},
	})
}

// explain turns a failure to start into an exit status and a reason.
func (p *program) explain(err error) (status int, reason string) {
	name := p.app.Command[0]
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	status, reason = statusCannotRun, err.Error()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		status, reason = statusNotFound, "not found in PATH"
		if _, err := exec.LookPath("./" + name); err == nil {
			reason += fmt.Sprintf("; did you mean %q?", "./"+name)
		}
	case errors.Is(err, fs.ErrNotExist):
		status = statusNotFound
		if p.path != "" {
			reason = "its interpreter does not exist; check its first line, and for CRLF line ends"
		}
	case errors.Is(err, unix.ENOEXEC):
		reason = "not a program for this machine, nor a script that begins with #!"
	case errors.Is(err, unix.EMFILE):
		reason += "; launch needs up to 4 for each rank (ulimit -Hn)"
	case errors.Is(err, unix.EAGAIN):
		reason = "too many processes (ulimit -u, or the cgroup's pids.max)"
	}
	return status, fmt.Sprintf("%q: %s", name, reason)
}
