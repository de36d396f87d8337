package tcplink

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// The caller of every function in this file holds the engine's lock.

// fdShortage is a period in which this rank has had no free descriptor for a connection to a peer. Such a rank may still
// send banners, so its peers would wait for it for ever. Instead it evicts itself when the shortage has lasted for the timeout.
type fdShortage struct {
	err                 error // the latest EMFILE or ENFILE; nil if there is no shortage
	firstTick, lastTick int   // when the first and the latest error occurred
}

// fdShortageGapTicks is the time without an error that ends a shortage. It is longer than maxBackoff, the time between two dials.
const fdShortageGapTicks = 12

func (m *Mesh) inFDShortage() bool {
	return m.fdShortage.err != nil && m.ticks-m.fdShortage.lastTick <= fdShortageGapTicks
}

// checkFDShortage takes the result of any attempt to make a connection, and ignores all but EMFILE and ENFILE.
func (m *Mesh) checkFDShortage(err error) {
	if !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) {
		return
	}
	if !m.inFDShortage() {
		m.fdShortage.firstTick = m.ticks
	}
	m.fdShortage.err, m.fdShortage.lastTick = err, m.ticks
	if m.Timeout > 0 && m.ticks-m.fdShortage.firstTick >= m.schedule.evict {
		m.evictForFDShortage()
	}
}

func (m *Mesh) evictForFDShortage() {
	m.Peers.Record(m.Rank, failure.Failed, fmt.Sprintf("it cannot connect to other ranks: %v", m.fdShortage.err))
}
