package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const sources = "tests/bench/peers"

// library is onecopy or an MPI, with the programs built for it.
type library struct {
	name            string
	workloads, heat string
	heatArguments   func(size, steps string) []string
	// launcher returns the command that starts a job, up to the program.
	launcher func(ranks int, tcp bool) []string
}

func build(command ...string) error {
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, out)
	}
	return nil
}

func buildOurs(dir string) (*library, error) {
	return &library{
		name: "onecopy", workloads: dir + "/ours", heat: dir + "/heat",
		heatArguments: func(size, steps string) []string { return []string{"-size", size, "-steps", steps} },
		launcher: func(ranks int, tcp bool) []string {
			line := []string{dir + "/launch", "-n", strconv.Itoa(ranks)}
			if tcp {
				line = append(line, "--simulate-nodes", strconv.Itoa(ranks))
			}
			return line
		},
	}, build("env", "CGO_ENABLED=0", "go", "build", "-o", dir+"/", "./cmd/launch", "./examples/heat", "./"+sources+"/ours")
}

// buildPeer takes the directory in which Open MPI or MPICH is installed. Each gets the settings that are fastest here.
func buildPeer(prefix, dir string) (*library, error) {
	mpiexec := filepath.Join(prefix, "bin/mpiexec")
	banner, err := exec.Command(mpiexec, "--version").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w\n%s", mpiexec, err, banner)
	}
	l := &library{workloads: dir + "-peer", heat: dir + "-heat"}
	l.heatArguments = func(size, steps string) []string { return []string{size, steps} }
	version := regexp.MustCompile(`\d+\.\d+(\.\d+)?`).Find(banner)
	if strings.Contains(string(banner), "HYDRA") {
		l.name, l.launcher = "MPICH "+string(version), func(ranks int, tcp bool) []string { return hydra(mpiexec, ranks, tcp) }
	} else {
		l.name, l.launcher = "Open MPI "+string(version), func(ranks int, tcp bool) []string { return openMPI(mpiexec, ranks, tcp) }
	}
	for program, source := range map[string]string{l.workloads: "peer.c", l.heat: "heat.c"} {
		if err := build("env", "OMPI_CC=cc", "MPICH_CC=cc", filepath.Join(prefix, "bin/mpicc"), "-O2", sources+"/c/"+source, "-o", program,
			"-Wl,-rpath,"+filepath.Join(prefix, "lib")); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func openMPI(mpiexec string, ranks int, tcp bool) []string {
	links := "self,sm"
	if tcp {
		links = "self,tcp"
	}
	return []string{
		mpiexec, "--allow-run-as-root", "--oversubscribe", "-n", strconv.Itoa(ranks),
		"--mca", "pml", "ob1", "--mca", "osc", "^ucx", "--mca", "btl", links, "--mca", "btl_tcp_if_include", "lo",
	}
}

func hydra(mpiexec string, ranks int, tcp bool) []string {
	line := []string{mpiexec, "-hosts", "localhost", "-iface", "lo", "-bind-to", "core", "-n", strconv.Itoa(ranks)}
	if tcp {
		line = append(line, "-env", "MPIR_CVAR_NOLOCAL", "1", "-env", "UCX_TLS", "tcp,self", "-env", "FI_PROVIDER", "tcp")
	}
	return line
}

// runTimeout ends a run that would take minutes, as a flood does under MPICH.
const runTimeout = 20 * time.Second

// execute runs a job, and returns its output and how long it took.
func (l *library) execute(ranks int, tcp bool, command ...string) (string, time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), runTimeout)
	defer cancel()
	line := append(l.launcher(ranks, tcp), command...)
	cmd := exec.CommandContext(ctx, line[0], line[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // unlike SIGKILL, this lets the launcher end its ranks
	cmd.WaitDelay, cmd.Stderr = 10*time.Second, os.Stderr
	start := time.Now()
	out, err := cmd.Output()
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return string(out), time.Since(start), err
}

// figures parses Go benchmark lines, and returns their values by benchmark name.
func figures(output string) map[string]float64 {
	found := map[string]float64{}
	for line := range strings.Lines(output) {
		var name string
		var count int
		var figure float64
		if _, err := fmt.Sscanf(line, "Benchmark%s %d %g", &name, &count, &figure); err == nil {
			found[name] = figure
		}
	}
	return found
}
