package main

import (
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/rma"
	"github.com/onecopy-hpc/onecopy/win"
)

const pageSize = 4 * size.KiB

func (b *bench) withNode() {
	b.node = got(b.world.SplitShared(b.ctx))
	b.atTearDown(func() { must(b.node.Close()) })
}

// closeComm frees a new communicator. Its shape is the data that is checked.
func (b *bench) closeComm(c *comm.Comm) {
	b.in[0], b.in[1] = byte(c.Rank()), byte(c.Size())
	must(c.Close())
}

func (b *bench) dup()         { b.closeComm(got(b.world.Dup(b.ctx))) }
func (b *bench) split()       { b.closeComm(got(b.world.Split(b.ctx, b.rank%2, -b.rank))) }
func (b *bench) splitShared() { b.closeComm(got(b.world.SplitShared(b.ctx))) }

// withMembers lists the ranks in falling order, without every third.
func (b *bench) withMembers() {
	b.members = nil
	for rank := b.size - 1; rank >= 0; rank-- {
		if rank%3 != 2 {
			b.members = append(b.members, rank)
		}
	}
}

func (b *bench) subset() {
	if b.rank%3 != 2 {
		b.closeComm(got(b.world.Subset(b.ctx, b.members)))
	}
}

// initialize is memset with ones. With it, a library pays for its memory whether it takes it at once or on first use.
func initialize(part []byte) {
	for filled := copy(part, "\x01"); filled < len(part); {
		filled += copy(part[filled:], part[:min(filled, 256*size.KiB)])
	}
}

func (b *bench) winAllocate() {
	w := got(rma.Allocate[byte](b.ctx, b.world, b.bytes))
	initialize(w.Local())
	must(w.Free(b.ctx))
}

func (b *bench) winCreate() { must(got(rma.Create(b.ctx, b.world, b.inAt(0))).Free(b.ctx)) }

func (b *bench) winAllocateShared() {
	w := got(win.AllocateShared[byte](b.ctx, b.node, b.bytes))
	initialize(w.Local())
	must(w.Free(b.ctx))
}

func (b *bench) withSharedWindow() {
	b.withNode()
	b.sharedWindow = got(win.AllocateShared[byte](b.ctx, b.node, b.bytes))
	b.atTearDown(func() { must(b.sharedWindow.Free(b.ctx)) })
}

func (b *bench) winOver() { must(got(rma.Over(b.ctx, b.world, b.sharedWindow)).Free(b.ctx)) }

// sharedArray has the root own a large array and fill it; then every rank reads each page.
func (b *bench) sharedArray() {
	bytes := 0
	if b.rank == root {
		bytes = 700 * size.MiB
	}
	w := got(win.AllocateShared[byte](b.ctx, b.world, bytes))
	initialize(w.Local())
	must(w.Fence(b.ctx))
	all := got(w.Query(root))
	for i := 0; i < len(all); i += pageSize {
		if all[i] != 1 {
			panic("the array is not filled")
		}
	}
	must(w.Free(b.ctx))
}
