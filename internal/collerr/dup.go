package collerr

import (
	"context"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/private"
)

// Dup duplicates a communicator, and gathers a value from each rank in the same Allgather. If any rank passes a failure,
// it returns the error of Agree on all ranks instead, and leaves c usable.
func Dup[T any](ctx context.Context, c *comm.Comm, mine T, failure error) (*comm.Comm, []T, error) {
	type entry struct {
		Member group.Member
		Failed bool
		Value  T
	}
	g, member := private.Of(c).New()
	entries := make([]entry, c.Size())
	entries[c.Rank()] = entry{member, failure != nil, mine}
	if err := comm.Allgather(ctx, c, entries[c.Rank():][:1], entries); err != nil {
		g.Close()
		return nil, nil, err
	}
	members, values := make([]group.Member, len(entries)), make([]T, len(entries))
	failed := false
	for rank, e := range entries {
		members[rank], values[rank] = e.Member, e.Value
		failed = failed || e.Failed
	}
	dup := private.MethodOf(c)(g, members)
	if failed {
		defer dup.Close()
		return nil, nil, Agree(ctx, dup, failure)
	}
	return dup, values, nil
}
