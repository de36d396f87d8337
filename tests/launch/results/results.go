// Package results is a job whose master feeds its workers and writes all their results to the standard output,
// and measures launch while it does. Tests run it small, and a benchmark at full size.
package results

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	// Name is the name under which Main must be registered with the harness.
	Name = "results"
	// LineLen is the size of a task, and of the line that results from it.
	LineLen = 16 << 10
)

// Command returns the command line of a job that writes the given number of lines.
func Command(lines int) []string { return harness.Program(Name, strconv.Itoa(lines)) }

// Main is a rank of the job.
func Main(args []string) error {
	lines, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		if world.Rank() == 0 {
			return master(ctx, world, lines)
		}
		return worker(ctx, world)
	})
}

// master gives each worker a task, and another for each result. An empty task is the last.
func master(ctx context.Context, world *comm.Comm, lines int) error {
	task, result := bytes.Repeat([]byte{'x'}, LineLen), make([]byte, LineLen)
	sends, given := make([]comm.Request, world.Size()), 0
	give := func(worker int) {
		given++
		if given > lines {
			task = nil
		}
		sends[worker] = comm.Issend(world, task, worker, 0)
	}
	for worker := 1; worker < world.Size(); worker++ {
		give(worker)
	}
	for range lines {
		_, _, _, errTest := comm.TestAny(sends)
		from, err := comm.Probe[byte](ctx, world, comm.AnySource, 0)
		if err := errors.Join(errTest, err); err != nil {
			return err
		}
		if _, err := comm.Recv(ctx, world, result, from.Source, 0); err != nil {
			return err
		}
		_, _, errWait := comm.WaitAny(ctx, sends[from.Source:from.Source+1])
		give(from.Source)
		if _, err := os.Stdout.Write(result); err != nil || errWait != nil {
			return errors.Join(errWait, err)
		}
	}
	return comm.WaitAll(ctx, sends)
}

func worker(ctx context.Context, world *comm.Comm) error {
	line := make([]byte, LineLen)
	for {
		if task, err := comm.Recv(ctx, world, line, 0, 0); err != nil || task.Count == 0 {
			return err
		}
		line[LineLen-1] = '\n'
		if err := comm.Ssend(ctx, world, line, 0, 0); err != nil {
			return fmt.Errorf("returning a result: %w", err)
		}
	}
}
