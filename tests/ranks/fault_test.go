package ranks

import (
	"context"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// storeToTable has a new goroutine of rank 1 store to a table, which it first closes if closed is 1.
func storeToTable(ctx context.Context, world *comm.Comm, closed int) error {
	table, err := win.LoadOnce(ctx, world, 1000, func([]int) error { return nil })
	if err != nil || world.Rank() == 0 {
		return err
	}
	data := table.Data()
	if closed == 1 {
		_ = table.Close()
	}
	go func() { data[999]++ }()
	<-ctx.Done()
	return ctx.Err()
}

func TestAFaultInATableIsExplained(t *testing.T) {
	t.Parallel()
	for closed, want := range map[string][]string{
		"0": {"onecopy: store to a table, which is read-only", "loaded at ", "fault_test.go:14\n"},
		"1": {"onecopy: use of a table after Close", "closed at ", "fault_test.go:20\n"},
	} {
		got := harness.Run(t, harness.Launch(t, 2, harness.Program("store-to-table", closed)))
		harness.WantText(t, got.Stderr, append(want, "storeToTable.func", "launch: rank 1 exited with status 2")...)
	}
}
