// Farm counts primes with a master and its workers. When a worker dies, the master gives its task to another.
//
//	launch -n 4 --keep-going farm -crash 2
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/onecopy-hpc/onecopy/comm"
)

func main() {
	if err := comm.Run(run); err != nil {
		fmt.Fprintln(os.Stderr, "farm:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, world *comm.Comm) error {
	const maxBelow = 1e12
	flags := flag.NewFlagSet("farm", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	below := flags.Int("below", 5_000_000, "count the primes below `N`")
	crash := flags.Int("crash", 0, "have the worker of this `rank` killed during its first task")
	err := flags.Parse(os.Args[1:])
	switch {
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case world.Size() < 2:
		err = errors.New("a master needs workers, as in: launch -n 4 farm")
	case *below < 0 || *below > maxBelow:
		err = fmt.Errorf("-below is %d, but must be from 0 to %d", *below, int(maxBelow))
	case *crash < 0 || *crash >= world.Size():
		err = fmt.Errorf("-crash is %d, but the workers are ranks 1 to %d", *crash, world.Size()-1)
	}

	switch {
	case err != nil && world.Rank() != master:
		return nil // rank 0 reports the error, so that the user sees it only once
	case errors.Is(err, flag.ErrHelp):
		fmt.Println("usage: launch -n 4 --keep-going farm [flags]")
		flags.SetOutput(os.Stdout)
		flags.PrintDefaults()
		return nil
	case err != nil:
		return err
	case world.Rank() == master:
		primes, err := runMaster(ctx, world, split(*below), os.Stdout)
		if err == nil {
			fmt.Printf("There are %d primes below %d.\n", primes, *below)
		}
		return err
	case world.Rank() == *crash:
		return runWorker(ctx, world, die)
	}
	return runWorker(ctx, world, countPrimes)
}

// die is a solver that kills its own process, to simulate a crash.
func die(task) int {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
