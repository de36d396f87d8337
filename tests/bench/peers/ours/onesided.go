package main

import (
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/rma"
)

// allocateWindow makes a window in which each part is as long as the buffers.
func allocateWindow[T byte | int64 | float64](b *bench) *rma.Window[T] {
	return expose(b, got(rma.Allocate[T](b.ctx, b.world, len(b.out)/elem.Size[T]())))
}

func expose[T byte | int64 | float64](b *bench, w *rma.Window[T]) *rma.Window[T] {
	b.exposed = elem.Bytes(w.Local())
	b.atTearDown(func() { must(w.Free(b.ctx)) })
	return w
}

func lockAll[T byte | int64 | float64](b *bench, w *rma.Window[T]) *rma.Window[T] {
	must(w.LockAll(b.ctx))
	b.atTearDown(func() { must(w.UnlockAll(b.ctx)) })
	return w
}

func (b *bench) withBytes()        { b.byteWindow = allocateWindow[byte](b) }
func (b *bench) withFloats()       { b.floatWindow = allocateWindow[float64](b) }
func (b *bench) withLockedBytes()  { b.byteWindow = lockAll(b, allocateWindow[byte](b)) }
func (b *bench) withLockedFloats() { b.floatWindow = lockAll(b, allocateWindow[float64](b)) }
func (b *bench) withLockedInts()   { b.intWindow = lockAll(b, allocateWindow[int64](b)) }

func (b *bench) withCreatedBytes() {
	b.byteWindow = lockAll(b, expose(b, got(rma.Create(b.ctx, b.world, make([]byte, len(b.out))))))
}

func (b *bench) withFencedBytes() {
	b.withBytes()
	b.fence()
}

func (b *bench) putTo(target int)   { must(b.byteWindow.Put(b.ctx, b.outAt(0), target, 0)) }
func (b *bench) getFrom(target int) { must(b.byteWindow.Get(b.ctx, b.inAt(0), target, 0)) }

// In the operations from here to lockContended, every rank is an origin.

func (b *bench) fence() { must(b.byteWindow.Fence(b.ctx)) }

func (b *bench) putFence() {
	b.putTo(b.next)
	b.fence()
}

func (b *bench) getFence() {
	b.getFrom(b.next)
	b.fence()
}

func (b *bench) postStartComplete() {
	must(b.byteWindow.Post([]int{b.previous}))
	must(b.byteWindow.Start(b.ctx, []int{b.next}))
	b.putTo(b.next)
	must(b.byteWindow.Complete(b.ctx))
}

func (b *bench) postStartWait() {
	b.postStartComplete()
	must(b.byteWindow.Wait(b.ctx))
}

func (b *bench) postStartTest() {
	b.postStartComplete()
	for !got(b.byteWindow.Test()) {
	}
}

func (b *bench) lockAllPut() {
	must(b.byteWindow.LockAll(b.ctx))
	b.putTo(b.next)
	must(b.byteWindow.UnlockAll(b.ctx))
}

func (b *bench) putFlushAll() {
	for distance := 1; distance < b.size; distance++ {
		target := (b.rank + distance) % b.size
		must(b.byteWindow.Put(b.ctx, b.outAt(target), target, b.rank*b.bytes))
	}
	must(b.byteWindow.FlushLocalAll(b.ctx))
	must(b.byteWindow.FlushAll(b.ctx))
}

func (b *bench) sync() { b.byteWindow.Sync() }

func (b *bench) fetchAddContended() {
	got(rma.FetchAndOp(b.ctx, b.intWindow, 1, root, 0, comm.Sum))
	must(b.intWindow.Flush(b.ctx, root))
}

func (b *bench) lockContended() {
	must(b.floatWindow.Lock(b.ctx, rma.Exclusive, root))
	must(rma.Accumulate(b.ctx, b.floatWindow, floats(b.outAt(0)), root, 0, comm.Sum))
	must(b.floatWindow.Unlock(b.ctx, root))
}

// In the remaining operations, each leader is an origin, and its partner waits in the closing barrier.

func (b *bench) lockPut() {
	if b.leads {
		must(b.byteWindow.Lock(b.ctx, rma.Exclusive, b.partner))
		b.putTo(b.partner)
		must(b.byteWindow.Unlock(b.ctx, b.partner))
	}
}

func (b *bench) lockGet() {
	if b.leads {
		must(b.byteWindow.Lock(b.ctx, rma.Shared, b.partner))
		b.getFrom(b.partner)
		must(b.byteWindow.Unlock(b.ctx, b.partner))
	}
}

func (b *bench) putFlush() {
	if b.leads {
		b.putTo(b.partner)
		must(b.byteWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) get() {
	if b.leads {
		b.getFrom(b.partner)
	}
}

func (b *bench) putFlushLocal() {
	if b.leads {
		for i := range burstDepth {
			must(b.byteWindow.Put(b.ctx, b.outAt(i), b.partner, i*b.bytes))
			must(b.byteWindow.FlushLocal(b.ctx, b.partner))
		}
		must(b.byteWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) rput() {
	if b.leads {
		for i := range b.rmaReqs {
			b.rmaReqs[i] = b.byteWindow.Rput(b.ctx, b.outAt(i), b.partner, i*b.bytes)
		}
		must(rma.WaitAll(b.ctx, b.rmaReqs[:]))
		must(b.byteWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) rget() {
	if b.leads {
		for i := range b.rmaReqs {
			b.rmaReqs[i] = b.byteWindow.Rget(b.ctx, b.inAt(i), b.partner, i*b.bytes)
		}
		must(rma.WaitAll(b.ctx, b.rmaReqs[:]))
	}
}

func (b *bench) accumulate() {
	if b.leads {
		must(rma.Accumulate(b.ctx, b.floatWindow, floats(b.out), b.partner, 0, comm.Sum))
		must(b.floatWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) getAccumulate() {
	if b.leads {
		must(rma.GetAccumulate(b.ctx, b.floatWindow, floats(b.out), floats(b.in), b.partner, 0, comm.Sum))
		must(b.floatWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) raccumulate() {
	if b.leads {
		for i := range b.rmaReqs {
			b.rmaReqs[i] = rma.Raccumulate(b.ctx, b.floatWindow, floats(b.outAt(i)), b.partner, i*b.bytes/8, comm.Sum)
		}
		must(rma.WaitAll(b.ctx, b.rmaReqs[:]))
		must(b.floatWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) rgetAccumulate() {
	if b.leads {
		for i := range b.rmaReqs {
			b.rmaReqs[i] = rma.RgetAccumulate(b.ctx, b.floatWindow, floats(b.outAt(i)), floats(b.inAt(i)), b.partner, i*b.bytes/8, comm.Sum)
		}
		must(rma.WaitAll(b.ctx, b.rmaReqs[:]))
		must(b.floatWindow.Flush(b.ctx, b.partner))
	}
}

func (b *bench) fetchAdd() {
	if b.leads {
		old := got(rma.FetchAndOp(b.ctx, b.intWindow, 1, b.partner, 0, comm.Sum))
		must(b.intWindow.Flush(b.ctx, b.partner))
		if b.checking {
			elem.Slice[int64](b.in)[0] = old
		}
	}
}

// compareAndSwap increments a counter. The first attempt fails and so learns the value, and the second succeeds.
func (b *bench) compareAndSwap() {
	if b.leads {
		var seen int64
		for range 2 {
			seen = got(rma.CompareAndSwap(b.ctx, b.intWindow, seen, seen+1, b.partner, 0))
			must(b.intWindow.Flush(b.ctx, b.partner))
		}
	}
}
