package comm_test

import (
	"fmt"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
)

func TestAnyPointerFreeTypeTravels(t *testing.T) {
	type particle struct {
		Alive    bool
		Position [3]float32
		spin     complex128
	}
	conform(t, 3, func(r *rank) {
		passOn(r, func(rank int) particle { return particle{true, [3]float32{1, 2, float32(rank)}, 2i} })
		passOn(r, func(rank int) [3]byte { return [3]byte{1, byte(rank), 3} })
		passOn(r, func(rank int) [9000]int16 { return [9000]int16{8999: int16(rank)} })
	})
}

func passOn[T comparable](r *rank, value func(rank int) T) {
	got := make([]T, 2)
	r.got(comm.Sendrecv(r.ctx, r.Comm, []T{value(r.Rank()), value(7)}, r.next(), 0, got, r.previous(), 0))
	same(r, got, []T{value(r.previous()), value(7)})
	r.must(comm.AllreduceFunc(r.ctx, r.Comm, got, got, func(a, _ T) T { return a }))
	same(r, got, []T{value(r.Size() - 1), value(7)})
}

func TestTypesWithPointersAreRefused(t *testing.T) {
	type named struct{ Name string }
	t.Parallel()
	setting{"shm", 0}.run(t, 1, func(r *rank) {
		ctx, c, buf, counts := r.ctx, r.Comm, make([]named, 1), []int{1}
		first := func(a, _ named) named { return a }
		_, _, newErr := comm.RecvNew[named](ctx, c, 0, 0)
		_, _, probeErr := comm.Iprobe[named](c, 0, 0)
		for _, err := range []error{
			comm.Send(ctx, c, buf, 0, 0), comm.Ssend(ctx, c, buf, 0, 0), errorOf(comm.Recv(ctx, c, buf, 0, 0)), newErr, probeErr,
			errorOf(comm.Isend(c, buf, 0, 0).Wait(ctx)), errorOf(comm.Issend(c, buf, 0, 0).Wait(ctx)),
			errorOf(comm.Irecv(c, buf, 0, 0).Wait(ctx)), errorOf(comm.Probe[named](ctx, c, 0, 0)),
			errorOf(comm.Sendrecv(ctx, c, buf, 0, 0, buf, 0, 0)), comm.Bcast(ctx, c, buf, 0),
			comm.Gather(ctx, c, buf, buf, 0), comm.Gatherv(ctx, c, buf, buf, counts, 0),
			comm.Scatter(ctx, c, buf, buf, 0), comm.Scatterv(ctx, c, buf, buf, counts, 0),
			comm.Allgather(ctx, c, buf, buf), comm.Allgatherv(ctx, c, buf, buf, counts),
			comm.Alltoall(ctx, c, buf, buf), comm.Alltoallv(ctx, c, buf, buf, counts, counts),
			comm.ReduceFunc(ctx, c, buf, buf, first, 0), comm.AllreduceFunc(ctx, c, buf, buf, first),
		} {
			r.check(strings.Contains(as[*comm.TypeError](r, err).Error(), "Name"), "%q does not name the field", err)
		}
		r.works(c)
	})
}

func TestAWrongReceiveIsATypedErrorAndConsumesTheMessage(t *testing.T) {
	conform(t, 2, func(r *rank) {
		for _, length := range []int{short, long} {
			if r.Rank() == 1 {
				for seed := range 3 {
					r.send(pattern(seed, length), 0, 5)
				}
				continue
			}
			buf := make([]int64, length)
			cut := as[*comm.TruncatedError](r, errorOf(comm.Recv(r.ctx, r.Comm, buf[:length-1], comm.AnySource, comm.AnyTag)))
			r.check(*cut == comm.TruncatedError{Source: 1, Tag: 5, Count: length, Capacity: length - 1}, "got %+v", *cut)
			r.check(buf[length-1] == 0, "the receive wrote past its buffer")
			other := as[*comm.ElementSizeError](r, errorOf(comm.Recv(r.ctx, r.Comm, make([]int32, 2*length), 1, 5)))
			r.check(*other == comm.ElementSizeError{Source: 1, Tag: 5, Sent: 8, Expected: 4}, "got %+v", *other)
			r.expect(pattern(2, length), 1, 5)
		}
	})
}

func TestRanksAndTagsOutOfRangeAreRefused(t *testing.T) {
	conform(t, 2, func(r *rank) {
		buf := []int{0}
		for _, bad := range [][2]int{{-1, 0}, {2, 0}, {comm.Undefined, 0}, {1 << 32, 0}, {0, -1}, {0, comm.MaxTag + 1}} {
			want := fmt.Sprintf("there is no rank %d", bad[0])
			if bad[1] != 0 {
				want = fmt.Sprintf("tag %d is not", bad[1])
			}
			for _, err := range []error{
				comm.Send(r.ctx, r.Comm, buf, bad[0], bad[1]),
				errorOf(comm.Recv(r.ctx, r.Comm, buf, bad[0], bad[1])),
				errorOf(comm.Probe[int](r.ctx, r.Comm, bad[0], bad[1])),
				errorOf(comm.Sendrecv(r.ctx, r.Comm, buf, bad[0], bad[1], []int{0}, 0, 0)),
				errorOf(comm.Sendrecv(r.ctx, r.Comm, buf, r.next(), 0, []int{0}, bad[0], bad[1])),
			} {
				r.check(err != nil && strings.Contains(err.Error(), want), "got %v; want %q", err, want)
			}
		}
		r.check(comm.Send(r.ctx, r.Comm, buf, comm.AnySource, 0) != nil, "sent to AnySource")
		r.check(comm.Send(r.ctx, r.Comm, buf, 0, comm.AnyTag) != nil, "sent with AnyTag")
		r.meet("refused")
		r.got(comm.Sendrecv(r.ctx, r.Comm, []int{7}, r.next(), 1, buf, r.next(), comm.AnyTag))
		same(r, buf, []int{7}, "the first message that was not refused")
	})
}

// This test is not parallel, because the goroutines of other tests would take most of its CPU time.
func TestAMessageMayBeLongerThan2GiB(t *testing.T) {
	const body, tail = 2 << 30, 1 << 20
	runIn(t, []setting{{"shm", tinyBudget}, {"tcp", tinyBudget}}, 2, func(r *rank) {
		buf, err := unix.Mmap(-1, 0, body+tail, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		r.must(err)
		defer func() { r.must(unix.Munmap(buf)) }()
		if r.Rank() == 0 {
			_ = unix.Madvise(buf, unix.MADV_HUGEPAGE) // only makes reading the zeros quicker
			buf[body-1], buf[body+tail-1] = 1, 2
			r.must(comm.Send(r.ctx, r.Comm, buf, 1, 0))
			return
		}
		foldOntoOneMiB(r, buf[:body])
		status := r.got(comm.Recv(r.ctx, r.Comm, buf, 0, 0))
		same(r, []int{status.Count, int(buf[body-1]), int(buf[body+tail-1])}, []int{body + tail, 1, 2})
	})
}

// foldOntoOneMiB maps the same 1 MiB over every part of buf, so that filling buf takes almost no memory.
func foldOntoOneMiB(r *rank, buf []byte) {
	const period = 1 << 20
	fd, err := unix.MemfdCreate("folded", unix.MFD_CLOEXEC)
	r.must(err)
	defer unix.Close(fd)
	r.must(unix.Ftruncate(fd, period))
	for at := 0; at < len(buf); at += period {
		const flags = unix.MAP_SHARED | unix.MAP_FIXED | unix.MAP_POPULATE
		r.must(errorOf(unix.MmapPtr(fd, 0, unsafe.Pointer(&buf[at]), period, unix.PROT_READ|unix.PROT_WRITE, flags)))
	}
}
