package transport

import (
	"context"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
)

// A death must reach every rank, also those that never talked to the dead one, without all watching all:
//
//   - On a node, the ranks patrol each other, and one's finding stands in the segment for all.
//   - Each rank keeps a connection to the next live one, if that is on another node, which closes a ring round the job.
//   - A rank that learns of a failure, in whichever way, passes it on over all its connections.

// buryEnded tells the machine of the peers that have ended, after the last of what they sent.
func (e *Endpoint) buryEnded() {
	outcast := e.node.Fate(e.rank) == shmlink.Failed
	for peer, buried := range e.ended {
		fate, reason := e.node.Fate(peer), e.reasons[peer]
		switch {
		case buried || peer == e.rank || fate == shmlink.Running && !outcast:
			continue
		case fate == shmlink.Running:
			reason = e.ownFailure()
		case fate == shmlink.Left:
			e.jobEnding = true
		case e.mesh != nil && !outcast:
			e.mesh.Announce(peer)
		}
		e.ended[peer] = true
		e.anyEnded.Store(true)
		if e.isLocal(peer) {
			e.node.Drain(e.machine, peer)
		} else {
			e.mesh.Drop(peer)
		}
		e.machine.Fail(peer, reason)
	}
	e.watchSuccessor()
	if !e.jobEnding {
		e.machine.Watch() // others may give up a collective over this
	}
}

// ownFailure explains why a rank that the others have given up for dead has lost them all.
func (e *Endpoint) ownFailure() string {
	if reason := e.reasons[e.rank]; reason != "" {
		return fmt.Sprintf("rather, this rank is cut off from the job: %s", reason)
	}
	return "rather, the job has given this rank up for dead"
}

// ringPatience is how long joining waits for the ring. A call that takes longer goes on, under the peer timeout.
const ringPatience = 2 * time.Second

// closeRing connects to the next rank while that is sure to live. Of a dead one's addresses, one that refuses
// may be another host's, and one that leads nowhere never answers, so its death would pass for silence.
func (e *Endpoint) closeRing(ctx context.Context) {
	if next := (e.rank + 1) % len(e.ended); !e.isLocal(next) {
		ctx, cancel := context.WithTimeout(ctx, ringPatience)
		defer cancel()
		e.mesh.AwaitLink(ctx, next)
	}
}

func (e *Endpoint) watchSuccessor() {
	if e.mesh == nil || e.jobEnding {
		return
	}
	next := (e.rank + 1) % len(e.ended)
	for e.ended[next] {
		next = (next + 1) % len(e.ended)
	}
	if !e.isLocal(next) {
		e.mesh.Link(next)
	}
}
