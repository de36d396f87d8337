package comm_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// checkComplex checks every reduction. The numbers are small Gaussian integers, so the results are exact in any order.
func checkComplex[T ~complex64 | ~complex128](r *rank, op comm.Op, combine func(a, b T) T, part int) {
	length := part * r.Size()
	reduced := func(ranks ...int) []T {
		values := make([]T, length)
		for i := range values {
			for nth, rank := range ranks {
				value := T(complex(float64(rank+1), float64(i%7-rank)))
				if nth > 0 {
					value = combine(values[i], value)
				}
				values[i] = value
			}
		}
		return values
	}
	everyone := upTo(r.Size())
	send, recv, total := reduced(r.Rank()), make([]T, length), reduced(everyone...)
	r.must(comm.Allreduce(r.ctx, r.Comm, send, recv, op))
	same(r, recv, total, "Allreduce")
	r.must(comm.Scan(r.ctx, r.Comm, send, recv, op))
	same(r, recv, reduced(everyone[:r.Rank()+1]...), "Scan")
	clear(recv)
	r.must(comm.Exscan(r.ctx, r.Comm, send, recv, op))
	same(r, recv, reduced(everyone[:r.Rank()]...), "Exscan")
	r.must(comm.Reduce(r.ctx, r.Comm, send, recv, op, 1))
	if r.Rank() == 1 {
		same(r, recv, total, "Reduce")
	}
	r.must(comm.ReduceScatter(r.ctx, r.Comm, send, recv[:part], op))
	same(r, recv[:part], total[r.Rank()*part:][:part], "ReduceScatter")
	clear(recv)
	r.must(comm.ReduceScatterv(r.ctx, r.Comm, send, recv[:part], slices.Repeat([]int{part}, r.Size()), op))
	same(r, recv[:part], total[r.Rank()*part:][:part], "ReduceScatterv")
}

// upTo returns the ranks of a communicator of that size.
func upTo(size int) []int {
	ranks := make([]int, size)
	for i := range ranks {
		ranks[i] = i
	}
	return ranks
}

func TestEveryReductionAddsAndMultipliesComplexNumbers(t *testing.T) {
	type amplitude complex64
	t.Parallel()
	runIn(t, settings(comm.DefaultRecvBudget, 0), 4, func(r *rank) {
		for _, part := range []int{1, 601} {
			checkComplex(r, comm.Sum, func(a, b complex128) complex128 { return a + b }, part)
			checkComplex(r, comm.Prod, func(a, b amplitude) amplitude { return a * b }, part)
		}
		last := func(_, b complex128) complex128 { return b }
		checkComplex(r, comm.NewOp(last), last, 1)

		random := rand.New(rand.NewPCG(uint64(r.Rank()), 0))
		product, all := []complex128{complex(random.Float64(), random.Float64())}, make([]complex128, r.Size())
		r.must(comm.Allreduce(r.ctx, r.Comm, product, product, comm.Prod))
		r.must(comm.Allgather(r.ctx, r.Comm, product, all))
		r.check(bytes.Equal(elem.Bytes(all), elem.Bytes(slices.Repeat(product, r.Size()))), "the ranks' products differ: %v", all)
	})
}

// sumOf is written as programs may be: a Number has an order, and reductions accept it.
func sumOf[T comm.Number](r *rank, value T) T {
	sum := []T{max(value, 0)}
	r.must(comm.Allreduce(r.ctx, r.Comm, sum, sum, comm.Sum))
	return sum[0]
}

func TestComplexNumbersHaveNoOrderAndNoBits(t *testing.T) {
	runIn(t, []setting{{"shm", comm.DefaultRecvBudget}}, 2, func(r *rank) {
		for op, want := range map[comm.Op]string{
			comm.Min: "Min needs an order", comm.Max: "complex128 have none",
			comm.BitOr: "BitOr is for integers", comm.LogicalAnd: "not for complex128",
		} {
			err := comm.Allreduce(r.ctx, r.Comm, []complex128{1}, []complex128{0}, op)
			r.check(err != nil && strings.Contains(err.Error(), want), "%v gave %v; want %q", op, err, want)
		}
		r.check(sumOf(r, 1.5) == 3, "the communicator is broken")
	})
}
