package rma

import (
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// controlBlock is the shared memory that holds one target's locks: the ticket lock of Lock and Unlock (ticketlock.go),
// and the bulk lock of atomic updates (atomic_direct.go). The target's local peers use the block themselves, and the
// target's server uses it for all other ranks. In words of 8 bytes:
//
//	| tickets | proxies | closing | padding | bulkLock | padding | slots of local peers, then of proxies | updaters |
//
//	word       written by                          means
//	tickets    any locker                          the last ticket drawn
//	proxies    the target's server                 how many slots have been given to lock proxies
//	closing    the target                          the target has called Close, and will release its own slots
//	bulkLock   any local peer                      1 + the local rank that holds the bulk lock, or 0
//	slot       its locker; see lockSlot            one request for the ticket lock
//	updaters   each local peer its own cache line  whether that peer's goroutines are using CPU atomics
type controlBlock struct {
	tickets, proxies, closing *atomic.Uint64
	bulkLock                  *atomic.Uint32
	slots                     []lockSlot
	updaters                  []updaters // by local rank
}

// updaters counts a local peer's goroutines that are using CPU atomics on a target.
type updaters struct {
	short  atomic.Uint32 // the one that holds window.mu
	others atomic.Int32
	_      [cacheLineWords - 1]uint64
}

func (u *updaters) areActive() bool { return u.short.Load() != 0 || u.others.Load() != 0 } // sync: updaters

const (
	cacheLineWords = 8
	slotsOffset    = 2 * cacheLineWords
	slotWords      = 2
)

// slotCount leaves room for a proxy of every rank, because even a local peer uses a proxy if it cannot map the part.
func (w *window) slotCount() int { return len(w.localPeers) + len(w.targets) }

func (w *window) updatersOffset() int {
	return roundUp(slotsOffset+w.slotCount()*slotWords, cacheLineWords)
}

// controlWords is the length of one control block.
func (w *window) controlWords() int {
	return roundUp(w.updatersOffset()+len(w.localPeers)*cacheLineWords, partAlignment/8)
}

// controlBytes is the length of the control blocks of all local peers. Most slots are never touched, and so take no
// memory.
func (w *window) controlBytes() int { return len(w.localPeers) * w.controlWords() * 8 }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// controlOf returns the control block of a local peer.
func (w *window) controlOf(localRank int) *controlBlock {
	block := elem.Slice[uint64](w.controls)[localRank*w.controlWords():][:w.controlWords()]
	words := view[atomic.Uint64](block)
	return &controlBlock{
		tickets: &words[0], proxies: &words[1], closing: &words[2], bulkLock: &view[atomic.Uint32](block[cacheLineWords:])[0],
		slots:    view[lockSlot](block[slotsOffset:][:w.slotCount()*slotWords]),
		updaters: view[updaters](block[w.updatersOffset():])[:len(w.localPeers)],
	}
}
