package windows

import (
	"context"
	"errors"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// storeToTable has a new goroutine of rank 1 store to a table. With the argument "closed", it closes the table first.
func storeToTable(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		table, err := win.LoadOnce(ctx, world, 1000, func([]int) error { return nil })
		if err != nil || world.Rank() == 0 {
			return err
		}
		data := table.Data()
		if args[0] == "closed" {
			_ = table.Close()
		}
		go func() { data[999]++ }()
		<-ctx.Done()
		return ctx.Err()
	})
}

// useClosedBuffer stores to a buffer that it has closed. With the argument "alone", no other buffer is open.
func useClosedBuffer(args []string) error {
	return comm.Run(func(_ context.Context, world *comm.Comm) error {
		stale, staleErr := comm.Alloc[int](world, 1000)
		other, otherErr := comm.Alloc[int](world, 1000)
		if err := errors.Join(staleErr, otherErr); err != nil {
			return err
		}
		data := stale.Data()
		err := stale.Close()
		if args[0] == "alone" {
			err = errors.Join(err, other.Close())
		}
		_, laterErr := comm.Alloc[int](world, 1000) // must not get the same addresses
		data[999]++
		return errors.Join(err, laterErr)
	})
}

func TestAFaultInAClosedBufferIsExplained(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"alone", "beside another"} {
		got := harness.Run(t, harness.Program("use-closed-buffer", state))
		harness.WantText(t, got.Stderr, "onecopy: use of a buffer from comm.Alloc after Close", "closed at ", "segv_test.go:39\n")
	}
}

func TestAFaultInATableIsExplained(t *testing.T) {
	t.Parallel()
	for state, want := range map[string][]string{
		"open":   {"onecopy: store to a table, which is read-only", "loaded at ", "segv_test.go:16\n"},
		"closed": {"onecopy: use of a table after Close", "closed at ", "segv_test.go:22\n"},
	} {
		got := harness.Run(t, harness.Launch(t, 2, harness.Program("store-to-table", state)))
		harness.WantText(t, got.Stderr, append(want, "storeToTable.func", "launch: rank 1 exited with status 2")...)
	}
}
