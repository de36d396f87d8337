// Package biased has a mutex with biased locking: the one goroutine that keeps taking it does so without atomic instructions.
//
// An atomic instruction costs about 5 ns, and also waits for all earlier stores. After a store to a cache line that another
// rank is polling, that wait is most of the cost of a small message. Most programs call the library from one goroutine, and
// only the background goroutine takes the same locks now and then.
//
// The owner of the bias and any other goroutine exclude each other as in Dekker's algorithm, in which each sets a word and
// then reads the other's. That needs a memory barrier on both sides. Here the other goroutine makes both, with membarrier(2):
//
//	owner                          other goroutine, holding the plain mutex
//	sets bias.inside               clears Mutex.bias
//	reads Mutex.bias               calls membarrier
//	                               waits while bias.inside is set
//
// Where that is not possible (see mayBias), a Mutex is a sync.Mutex.
package biased

import (
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
)

// Mutex is a mutual exclusion lock. The zero value is unlocked.
type Mutex struct {
	bias atomic.Pointer[bias] // nil unless a goroutine may lock without plain
	// granted is the latest bias, until it has been revoked and its owner has left. It is nil while the lock is held by plain.
	granted *bias
	waiters atomic.Int32

	plain  sync.Mutex // guards the fields below, and the writes to bias and granted
	last   uintptr    // the goroutine that has last locked by plain
	streak int        // how often in a row it has done so
}

// bias is the right of one goroutine to lock without atomic instructions. A revoked bias is never granted again, since its
// owner may yet write to it.
type bias struct {
	owner  uintptr
	inside atomic.Uint32 // 1 while the owner holds the lock, or is about to find that the bias has been revoked
	left   chan struct{} // gets a signal when the owner leaves a revoked bias
}

// streakForBias is how many locks in a row earn the bias. Their atomic instructions cost about as much as one revocation.
// So goroutines that take turns pay at most twice the cost of a sync.Mutex.
const streakForBias = 512

// Lock waits until it has the lock.
func (m *Mutex) Lock() { m.lock(true) }

// TryLock takes the lock unless another holds it or is taking it, and reports whether it did.
func (m *Mutex) TryLock() bool { return m.lock(false) }

// Unlock releases the lock.
func (m *Mutex) Unlock() {
	if b := m.granted; b != nil {
		m.leave(b)
	} else {
		m.plain.Unlock()
	}
}

// HasWaiters reports whether some goroutine is waiting in Lock.
func (m *Mutex) HasWaiters() bool { return m.waiters.Load() != 0 }

// lock takes the lock. Without wait it reports false where it would have to wait.
func (m *Mutex) lock(wait bool) bool {
	caller := goroutine()
	if b := m.bias.Load(); b != nil && b.owner == caller && b.inside.Load() == 0 {
		cpu.StoreRelease(&b.inside, 1) // sync: bias-inside
		if m.bias.Load() == b {        // sync: bias
			return true
		}
		m.leave(b)
	}
	return m.lockByPlain(caller, wait)
}

func (m *Mutex) leave(b *bias) {
	cpu.StoreRelease(&b.inside, 0) // sync: bias-inside
	if m.bias.Load() != b {        // sync: bias
		b.signalLeft()
	}
}

func (b *bias) signalLeft() {
	select {
	case b.left <- struct{}{}:
	default:
	}
}

// lockByPlain is lock for a goroutine that has no bias.
func (m *Mutex) lockByPlain(caller uintptr, wait bool) bool {
	if !m.plain.TryLock() {
		if !wait {
			return false
		}
		m.waiters.Add(1)
		m.plain.Lock()
		m.waiters.Add(-1)
	}
	if m.granted != nil && !m.revoke(wait) {
		m.plain.Unlock()
		return false
	}
	if caller != m.last {
		m.last, m.streak = caller, 0
	}
	m.streak++
	if m.streak%streakForBias == 0 && mayBias() {
		m.grant()
	}
	return true
}

// grant gives the bias to the caller, which holds the lock by plain, and from then on holds it by the bias.
func (m *Mutex) grant() {
	b := &bias{owner: m.last, left: make(chan struct{}, 1)}
	b.inside.Store(1)
	m.granted = b
	m.bias.Store(b)
	m.plain.Unlock()
}

// revoke ends the bias, and reports whether its owner has left. The caller holds m.plain.
func (m *Mutex) revoke(wait bool) bool {
	b := m.granted
	if !wait && b.inside.Load() != 0 {
		return false // the owner keeps its bias
	}
	m.bias.Store(nil) // sync: bias
	barrierInAllThreads()
	for b.inside.Load() != 0 { // sync: bias-inside
		if !wait {
			return false
		}
		m.waiters.Add(1)
		<-b.left
		m.waiters.Add(-1)
	}
	m.granted, m.streak = nil, 0
	return true
}
