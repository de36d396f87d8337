package comm_test

import (
	"context"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/win"
)

// loadTable returns a table that holds pattern(0, length).
func (r *rank) loadTable(length int) *win.Table[int64] {
	table, err := win.Load(r.ctx, r.Comm, func(_ context.Context, alloc win.Alloc[int64]) error {
		data, err := alloc(length)
		copy(data, pattern(0, length))
		return err
	})
	r.must(err)
	return table
}

func TestATableCanBeSentButIsNoReceiveBuffer(t *testing.T) {
	runIn(t, settings(comm.DefaultRecvBudget), 2, func(r *rank) {
		table := r.loadTable(long)
		defer table.Close()
		data := table.Data()
		sending := comm.Isend(r.Comm, data, r.next(), 0)
		r.is(errorOf(comm.Recv(r.ctx, r.Comm, data, r.previous(), 0)), mappings.ErrReadOnly)
		r.is(errorOf(comm.Irecv(r.Comm, data[1:], r.previous(), 0).Wait(r.ctx)), mappings.ErrReadOnly)
		r.is(errorOf(comm.Sendrecv(r.ctx, r.Comm, nil, r.next(), 1, data, r.previous(), 0)), mappings.ErrReadOnly)
		r.is(errorOf(comm.RecvSubarray(r.ctx, r.Comm, data[1:], secondColumn(long/2), r.previous(), 0)), mappings.ErrReadOnly)
		r.expect(pattern(0, long), r.previous(), comm.AnyTag)
		r.got(sending.Wait(r.ctx))
	})
}
