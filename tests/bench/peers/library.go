package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const sources = "tests/bench/peers"

// library is onecopy or an MPI, with the programs built for it.
type library struct {
	name      string
	workloads string
	examples  map[string]string // the path of each, by its name
	// launcher returns the command that starts a job, up to the program.
	launcher func(layout) []string
}

// buildLibrary builds the programs for a checkout of onecopy, or for the directory in which Open MPI or MPICH is installed.
// They stay in the user's cache directory for the next run.
func buildLibrary(dir string) (*library, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	cache = filepath.Join(cache, "onecopy/peers", digest([]byte(dir)))
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
		return buildOnecopy(dir, cache)
	}
	return buildMPI(dir, cache)
}

func digest(content []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(content)) }

func build(command ...string) error {
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, out)
	}
	return nil
}

func buildOnecopy(checkout, cache string) (*library, error) {
	l := &library{name: "onecopy in " + filepath.Base(checkout), workloads: cache + "/ours"}
	l.examples = map[string]string{"heat": cache + "/heat", "cg": cache + "/cg"}
	l.launcher = func(shape layout) []string {
		line := []string{cache + "/launch", "-n", strconv.Itoa(shape.ranks)}
		if shape.nodes > 1 {
			line = append(line, "--simulate-nodes", strconv.Itoa(shape.nodes))
		}
		return line
	}
	return l, build("env", "CGO_ENABLED=0", "go", "build", "-C", checkout, "-buildvcs=false", "-o", cache+"/",
		"./cmd/launch", "./examples/...", "./"+sources+"/ours")
}

func buildMPI(prefix, cache string) (*library, error) {
	mpiexec := filepath.Join(prefix, "bin/mpiexec")
	banner, err := exec.Command(mpiexec, "--version").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w\n%s", mpiexec, err, banner)
	}
	l := &library{examples: map[string]string{}}
	version := regexp.MustCompile(`\d+\.\d+(\.\d+)?`).Find(banner)
	if strings.Contains(string(banner), "HYDRA") {
		l.name, l.launcher = "MPICH "+string(version), func(shape layout) []string { return hydra(mpiexec, shape) }
	} else {
		l.name, l.launcher = "Open MPI "+string(version), func(shape layout) []string { return openMPI(mpiexec, shape) }
	}
	l.workloads, err = compile(prefix, "peer.c", cache, banner)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"heat", "cg"} {
		l.examples[name], err = compile(prefix, name+".c", cache, banner)
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

// compile returns the path of a C program. It runs mpicc only if the cache has none for this source and version of MPI.
func compile(prefix, name, cache string, version []byte) (string, error) {
	source := filepath.Join(sources, "c", name)
	inputs := version
	headers, _ := filepath.Glob(filepath.Join(sources, "c/*.h")) // the pattern is valid
	for _, path := range append(headers, source) {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		inputs = slices.Concat(inputs, text)
	}
	program := filepath.Join(cache, strings.TrimSuffix(name, ".c")+"-"+digest(inputs))
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	partial := fmt.Sprint(program, ".", os.Getpid())
	err := build("env", "OMPI_CC=cc", "MPICH_CC=cc", filepath.Join(prefix, "bin/mpicc"), "-O2", source, "-o", partial,
		"-Wl,-rpath,"+filepath.Join(prefix, "lib"))
	if err != nil {
		return "", err
	}
	return program, os.Rename(partial, program)
}

// openMPI, like hydra, gives its library the settings that are fastest here.
func openMPI(mpiexec string, shape layout) []string {
	line := []string{
		mpiexec, "--allow-run-as-root", "--oversubscribe", "-n", strconv.Itoa(shape.ranks),
		"--mca", "pml", "ob1", "--mca", "osc", "^ucx",
	}
	if shape.nodes == 1 {
		return append(line, "--mca", "btl", "self,sm")
	}
	// On one host, Open MPI uses shared memory for RMA whichever links it is given. So each node gets a host name.
	agent, _ := filepath.Abs(sources + "/node.sh") // buildLibrary has already found the working directory
	var hosts []string
	for i := range shape.nodes {
		hosts = append(hosts, fmt.Sprintf("node%d:%d", i, shape.ranks/shape.nodes))
	}
	return append(line, "--host", strings.Join(hosts, ","), "--bind-to", "none",
		"--prtemca", "plm_ssh_agent", agent, "--prtemca", "plm_ssh_no_tree_spawn", "1",
		"--leave-session-attached", // under autogroup scheduling, a rank can yield only to ranks of its own session
		"--mca", "btl", "self,sm,tcp", "--mca", "btl_tcp_if_include", "nodes", "--mca", "btl_tcp_disable_family", "6",
		"--mca", "mpi_yield_when_idle", strconv.FormatBool(shape.oversubscribed()))
}

func hydra(mpiexec string, shape layout) []string {
	line := []string{mpiexec, "-hosts", "localhost", "-iface", "lo", "-bind-to", "core", "-n", strconv.Itoa(shape.ranks)}
	if shape.nodes == 1 {
		return line
	}
	// MPICH treats each clique of consecutive ranks as a node.
	return append(line, "-env", "UCX_TLS", "tcp,self", "-env", "FI_PROVIDER", "tcp",
		"-env", "MPIR_CVAR_NUM_CLIQUES", strconv.Itoa(shape.nodes), "-env", "MPIR_CVAR_CLIQUES_BY_BLOCK", "1")
}

// command returns the command that runs a program as a job, until ctx ends.
func (l *library) command(ctx context.Context, shape layout, program ...string) *exec.Cmd {
	line := append(l.launcher(shape), program...)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // unlike SIGKILL, this lets the launcher end its ranks
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.WaitDelay, cmd.Stderr = 10*time.Second, os.Stderr
	return cmd
}

// jobTimeout bounds the start of a job, and the whole of one that takes no commands.
const jobTimeout = 20 * time.Second

// execute runs a job to its end, and returns its output and how long it took.
func (l *library) execute(shape layout, program ...string) (string, time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), jobTimeout)
	defer cancel()
	start := time.Now()
	out, err := l.command(ctx, shape, program...).Output()
	if ctx.Err() != nil {
		err = errTimeout
	}
	return string(out), time.Since(start), err
}
