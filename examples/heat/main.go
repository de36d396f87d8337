// Heat lets heat spread through a square plate, of which each rank has a strip of rows. Every few Jacobi steps,
// the ranks exchange the rows at their edges with a [comm.Halo].
// The result is the same, to the bit, on any number of ranks and nodes.
//
//	launch -n 4 --simulate-nodes 2 heat -size 2048 -steps 500
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/onecopy-hpc/onecopy/comm"
)

const maxSize = 1 << 24

func main() {
	log.SetFlags(0)
	if err := comm.Run(run); err != nil {
		log.Fatal("heat: ", err)
	}
}

func run(ctx context.Context, world *comm.Comm) error {
	size, steps, err := parse(os.Args[1:], world.Rank() == 0)
	if err != nil {
		if world.Rank() != 0 || errors.Is(err, flag.ErrHelp) {
			return nil // rank 0 reports the error, so that the user sees it only once
		}
		return err
	}
	checksum, elapsed, err := simulate(ctx, world, size, steps)
	if err == nil && world.Rank() == 0 {
		fmt.Printf("%d x %d cells, %d steps: checksum %016x in %.3f s\n", size, size, steps, checksum, elapsed.Seconds())
	}
	return err
}

func parse(args []string, showHelp bool) (size, steps int, err error) {
	flags := flag.NewFlagSet("heat", flag.ContinueOnError)
	flags.IntVar(&size, "size", 1024, "the plate has `N` rows of N cells")
	flags.IntVar(&steps, "steps", 1000, "take `N` steps")
	flags.SetOutput(io.Discard)
	switch err = flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp) && showHelp:
		flags.SetOutput(os.Stdout)
		flags.Usage()
	case err != nil:
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case size < 1 || size > maxSize:
		err = fmt.Errorf("-size is %d, but must be from 1 to %d", size, maxSize)
	case steps < 0:
		err = fmt.Errorf("-steps is %d, but must not be negative", steps)
	}
	return size, steps, err
}
