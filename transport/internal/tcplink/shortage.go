package tcplink

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// shortage is a time in which a rank has had no descriptor for a peer's connection. Such a rank may still greet,
// so its peers would wait for ever. It evicts itself instead, after the timeout.
type shortage struct {
	cause         error // nil if there is no shortage
	first, latest int   // the rounds of its errors
}

// shortageGap is the rounds without an error that end a shortage. It is longer than longestNap.
const shortageGap = 12

func (m *Mesh) isShortOfDescriptors() bool {
	return m.shortage.cause != nil && m.round-m.shortage.latest <= shortageGap
}

// noteShortage takes any error of making a connection to a peer.
func (m *Mesh) noteShortage(err error) {
	if !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) {
		return
	}
	if !m.isShortOfDescriptors() {
		m.shortage.first = m.round
	}
	m.shortage.cause, m.shortage.latest = err, m.round
	if m.Timeout > 0 && m.round-m.shortage.first >= m.schedule.evict {
		m.evictForShortage()
	}
}

func (m *Mesh) evictForShortage() {
	m.Peers.Record(m.Rank, failure.Failed, fmt.Sprintf("it cannot connect to other ranks: %v", m.shortage.cause))
}
