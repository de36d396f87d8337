package shmlink

import (
	"iter"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
)

// SetCPU tells the local peers where this rank runs.
func (n *Node) SetCPU(cpu int) {
	if own := &n.placed[n.self].cpu; own.Load() != uint32(cpu) {
		own.Store(uint32(cpu))
	}
}

// CPU returns where a local peer last said that it runs.
func (n *Node) CPU(peer int) int { return int(n.placed[n.localOf[peer]].cpu.Load()) }

// NoteYield tells the local peers that this rank is yielding its CPU at about that time.
func (n *Node) NoteYield(now time.Time) {
	if own, stamp := &n.placed[n.self].yieldedAt, uint32(now.UnixMilli()); own.Load() != stamp {
		cpu.StoreRelease(own, stamp)
	}
}

// YieldingCPUs yields, in rank order, the CPU of each local rank that has called NoteYield since a time, and whether that
// is this rank.
func (n *Node) YieldingCPUs(since time.Time) iter.Seq2[int, bool] {
	return func(yield func(int, bool) bool) {
		for local := range n.placed {
			p := &n.placed[local]
			stamp := p.yieldedAt.Load()
			if stamp != 0 && int32(stamp-uint32(since.UnixMilli())) >= 0 && !yield(int(p.cpu.Load()), local == n.self) {
				return
			}
		}
	}
}
