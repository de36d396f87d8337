// Table loads a file once per node, has every rank read all of it, and checks that they agree.
// With no file it builds a table of 700 MiB.
//
//	shmtop run -- launch -n 5 table [FILE]
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/win"
)

const usage = `usage: launch -n 5 table [FILE]

Loads FILE once per node, has every rank read all of it, and checks that they agree.
With no FILE it builds a table of 700 MiB.`

func main() {
	// All ranks get the same error, unless a peer has died. Only rank 0 reports that error, so that the user sees it once.
	var sharedFailure error
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		err := run(ctx, world, os.Args[1:])
		if _, peerDied := errors.AsType[*comm.RankFailedError](err); peerDied {
			return err
		}
		if world.Rank() == 0 {
			sharedFailure = err
		}
		return nil
	})
	if err = errors.Join(err, sharedFailure); err != nil {
		fmt.Fprintln(os.Stderr, "table:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, world *comm.Comm, args []string) error {
	say := func(format string, values ...any) {
		if world.Rank() == 0 {
			fmt.Printf(format+"\n", values...)
		}
	}
	load, source := build, "Built a table"
	switch {
	case len(args) > 1:
		return errors.New("give at most one file, as in: launch -n 5 table [FILE]")
	case len(args) == 1 && (args[0] == "-h" || args[0] == "--help"):
		say("%s", usage)
		return nil
	case len(args) == 1:
		load, source = win.FromFile[byte](args[0]), fmt.Sprintf("Loaded %q", args[0])
	}

	start := time.Now()
	table, err := win.Load(ctx, world, load)
	if err != nil {
		return err
	}
	defer table.Close()
	say("%s: %s in %.2f s, one copy per node, in pages of %s.",
		source, size.Format(len(table.Data())), time.Since(start).Seconds(), size.Format(table.PageSize()))

	start = time.Now()
	checksums := make([]uint32, world.Size())
	if err := comm.Allgather(ctx, world, []uint32{crc32.ChecksumIEEE(table.Data())}, checksums); err != nil {
		return err
	}
	for rank, checksum := range checksums {
		if checksum != checksums[0] {
			return fmt.Errorf("the ranks disagree: rank 0 read CRC-32 %08x, and rank %d read %08x", checksums[0], rank, checksum)
		}
	}
	readers := fmt.Sprintf("All %d ranks", world.Size())
	if world.Size() == 1 {
		readers = "The only rank"
	}
	say("%s read every byte in %.2f s and found CRC-32 %08x.", readers, time.Since(start).Seconds(), checksums[0])
	return nil
}

// build stands in for a real program's loader. It makes a table of scattered 64-bit numbers.
func build(_ context.Context, alloc win.Alloc[byte]) error {
	table, err := alloc(700 * size.MiB)
	if err != nil {
		return err
	}
	for i := 0; i < len(table); i += 8 {
		binary.LittleEndian.PutUint64(table[i:], uint64(i)*0x9e3779b97f4a7c15)
	}
	return nil
}
