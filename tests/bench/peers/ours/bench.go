package main

import (
	"context"
	"math"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

// bench is one rank's view of a run.
type bench struct {
	ctx            context.Context
	world, node    *comm.Comm // only some operations have node
	rank, size     int
	next, previous int // in a ring of all ranks
	// Each rank of the lower half leads a pair with one of the upper half, which is on another node if there are several.
	// The middle rank of an odd number has comm.ProcNull as its partner.
	partner int
	leads   bool

	operation operation
	bytes     int // of one message
	floats    bool
	checking  bool
	cleanups  []func()

	heap    []byte
	shared  *comm.Buffer[byte]
	out, in []byte
	exposed []byte // this rank's part of the operation's window
	counts  []int  // for the collectives whose parts differ in length
	members []int  // of a Subset
	reqs    [streamDepth]comm.Request
	part    comm.Subarray

	// An operation has at most one window. Go needs one for each element type, where MPI has one for all.
	byteWindow   *rma.Window[byte]
	floatWindow  *rma.Window[float64]
	intWindow    *rma.Window[int64]
	sharedWindow *win.Window[byte]
	rmaReqs      [burstDepth]rma.Request

	halo  *comm.Halo[float64]
	field []float64 // the part of in that the halo describes

	floor floorState
}

func newBench(ctx context.Context, world *comm.Comm) *bench {
	rank, size := world.Rank(), world.Size()
	b := &bench{ctx: ctx, world: world, rank: rank, size: size, next: (rank + 1) % size, previous: (rank + size - 1) % size}
	switch distance := (size + 1) / 2; {
	case rank < size/2:
		b.partner, b.leads = rank+distance, true
	case rank >= distance:
		b.partner = rank - distance
	default:
		b.partner = comm.ProcNull
	}
	return b
}

func (b *bench) prepare(name string, bytes, bufferBytes int, floats, alloc bool) {
	b.tearDown()
	var known bool
	b.operation, known = operations[name]
	if !known {
		panic("unknown operation " + name)
	}
	b.bytes, b.floats = bytes, floats
	stride := (bufferBytes/(32*size.KiB) + 1) * 32 * size.KiB // from this size, Go aligns an allocation to a page
	block := b.block(2*stride, alloc)
	b.out, b.in = block[:bufferBytes], block[stride:][:bufferBytes]
	if b.operation.setUp != nil {
		b.operation.setUp(b)
	}
	b.fill(b.out, 0)
	b.reset()
}

// block returns memory for the buffers, from comm.Alloc or the heap. Later rows reuse it, which saves page faults.
func (b *bench) block(bytes int, alloc bool) []byte {
	if !alloc {
		if len(b.heap) < bytes {
			b.heap = make([]byte, bytes)
		}
		return b.heap
	}
	if b.shared != nil && len(b.shared.Data()) < bytes {
		must(b.shared.Close())
		b.shared = nil
	}
	if b.shared == nil {
		b.shared = got(comm.Alloc[byte](b.world, bytes))
	}
	return b.shared.Data()
}

// atTearDown has f run before the next operation is prepared, in the order of defer.
func (b *bench) atTearDown(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bench) tearDown() {
	for i := len(b.cleanups) - 1; i >= 0; i-- {
		b.cleanups[i]()
	}
	b.cleanups, b.exposed = nil, nil
}

// fill gives a buffer contents that depend on the rank, the salt and the position. Floats are small integers, so that sums
// are exact in any order.
func (b *bench) fill(buffer []byte, salt int) {
	words, first := elem.Slice[uint64](buffer), uint64(3*b.rank+salt+1)<<32
	for i := range words {
		x := (first + uint64(i)) * 0x9e3779b97f4a7c15
		if b.floats {
			words[i] = math.Float64bits(float64(int64(x >> 54)))
		} else {
			words[i] = x ^ x>>32
		}
	}
}

// reset gives known contents to all that a step writes.
func (b *bench) reset() {
	b.fill(b.in, 1)
	b.fill(b.exposed, 2)
	b.barrier()
}

func (b *bench) check() uint64 {
	b.reset()
	b.checking = true
	b.operation.step(b)
	b.checking = false
	b.barrier()
	return (checksum(b.in) + 3*checksum(b.exposed)) * uint64(2*b.rank+1)
}

func checksum(buffer []byte) (sum uint64) {
	for i, word := range elem.Slice[uint64](buffer) {
		sum += (word ^ word>>32) * uint64(2*i+1)
	}
	return sum
}

// outAt returns the i-th message in the send buffer.
func (b *bench) outAt(i int) []byte { return b.out[i*b.bytes:][:b.bytes] }

// inAt returns the place of the i-th message in the receive buffer.
func (b *bench) inAt(i int) []byte { return b.in[i*b.bytes:][:b.bytes] }

func floats(buffer []byte) []float64 { return elem.Slice[float64](buffer) }
