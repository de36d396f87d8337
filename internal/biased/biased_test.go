package biased

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/cpu/cputest"
)

// earnBias locks and unlocks until the caller has the bias.
func earnBias(t *testing.T, m *Mutex) {
	t.Helper()
	if !supported || !membarrier(registerPrivateExpedited) {
		t.Skip("a Mutex has no bias in this build or under this kernel")
	}
	for granted := false; !granted; {
		m.Lock()
		granted = m.granted != nil
		m.Unlock()
	}
}

// The owner locks without pause, and earns the bias again after each revocation. The store before its lock misses the cache,
// which keeps the store of the lock itself from being seen for a while.
func TestTheOwnerAndAnotherGoroutineLoseNoUpdate(t *testing.T) {
	const turns = 20000
	var m Mutex
	var count, byOwner int
	var stop atomic.Bool
	var both sync.WaitGroup
	both.Go(func() {
		cputest.Bind(0)
		uncached := make([]byte, 1<<25)
		for at := 0; !stop.Load(); at = (at + 4160*257) % len(uncached) {
			uncached[at] = 1
			m.Lock()
			before := count
			for range 8 {
				stop.Load()
			}
			count = before + 1
			m.Unlock()
			byOwner++
		}
	})
	both.Go(func() {
		cputest.Bind(1)
		defer stop.Store(true)
		for turn := range turns {
			for wait := 0; supported && m.bias.Load() == nil && wait < 100000; wait++ {
			}
			if turn%2 == 0 || !m.TryLock() {
				m.Lock()
			}
			count++
			m.Unlock()
		}
	})
	both.Wait()
	if lost := byOwner + turns - count; lost != 0 {
		t.Errorf("%d updates are lost", lost)
	}
}

func TestAnotherGoroutineWaitsForTheOwnerToUnlock(t *testing.T) {
	var m Mutex
	earnBias(t, &m)
	m.Lock()
	var locked atomic.Bool
	var other sync.WaitGroup
	other.Go(func() {
		m.Lock()
		locked.Store(true)
		m.Unlock()
	})
	for !m.HasWaiters() && !locked.Load() {
		runtime.Gosched()
	}
	if locked.Load() {
		t.Error("the other goroutine has got the lock from under the owner")
	}
	m.Unlock()
	other.Wait()
	if m.HasWaiters() || m.bias.Load() != nil {
		t.Error("a waiter or the bias is left")
	}
}

func TestTryLockFailsOnlyWhileTheLockIsHeld(t *testing.T) {
	var m Mutex
	earnBias(t, &m)
	byOther := func() (locked bool) {
		var other sync.WaitGroup
		other.Go(func() { locked = m.TryLock() })
		other.Wait()
		return locked
	}
	m.Lock()
	if m.TryLock() || byOther() || m.bias.Load() == nil {
		t.Fatal("a held lock was taken, or has lost its bias")
	}
	m.Unlock()
	if !byOther() || m.TryLock() {
		t.Fatal("the other goroutine did not get the free lock to itself")
	}
	m.Unlock()
}
