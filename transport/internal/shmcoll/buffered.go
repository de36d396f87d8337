package shmcoll

import (
	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
)

// BufferedSender sends one payload to several local peers with one copy, into the rank's send buffer in shared memory.
type BufferedSender struct {
	Engine *progress.Engine

	// These are kept so that a send allocates nothing.
	peers []int
	ids   []uint64
}

// Send sends a buffered message to each of the ranks, and reports whether it has. If not, it has sent to none of them.
// With wait, it first polls for room in the buffer, for as long as a wait polls. It releases the lock while it yields.
func (s *BufferedSender) Send(channel *match.Channel, buf match.Buffer, ranks []int, tag int, wait bool) bool {
	e := s.Engine
	e.PollNowAndThen() // a rank that only sends sees its Grants in no other way
	if len(buf.Bytes) == 0 || len(buf.Bytes) > lane.MaxBuffered || len(ranks) == 0 || !s.awaitRoom(len(buf.Bytes), len(ranks), wait) {
		return false
	}
	s.peers = s.peers[:0]
	for _, rank := range ranks {
		if !e.Node.Serves(channel.Peer(rank)) || !channel.CanSendBuffered(rank) {
			return false
		}
		s.peers = append(s.peers, channel.Peer(rank))
	}
	s.ids = e.Node.Buffer(buf.Bytes, s.peers, s.ids[:0])
	for i, id := range s.ids {
		channel.SendBuffered(buf, ranks[i], tag, id)
	}
	return s.ids != nil
}

func (s *BufferedSender) awaitRoom(length, receivers int, wait bool) bool {
	e := s.Engine
	for backOff := backoff.ForLinks(backoff.ShortLimit); !e.IsShutDown(); {
		if e.Node.HasBufferRoom(length, receivers) {
			return true
		}
		step := backOff.Next(e.SharesCPU() || e.RanksPerCPU > 1)
		if !wait || step == backoff.Sleep {
			break
		}
		e.PollOnce()
		e.Pause(step)
	}
	return false
}
