package failure

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// ErrEvicted is the outcome of every operation of a rank that the job goes on without.
var ErrEvicted = errors.New("this rank is evicted from the job")

// Detector acts on the changes in a Table. It makes a death known to every rank, including those that never talked to
// the dead one, without a connection between every pair:
//
//   - The ranks of a node watch each other, and they share the table.
//   - Each rank keeps a connection to the next live rank, if that is on another node. These form a ring round the job.
//   - A rank that learns of a death passes the news on over all its connections, which floods the job.
//
// The caller of every method holds the engine's lock.
type Detector struct {
	*Table
	links   *link.Set
	machine *match.Machine
	nodeOf  []int32 // by peer
}

// NewDetector returns the detector of a rank. NodeOf gives the node of each peer.
func NewDetector(table *Table, links *link.Set, machine *match.Machine, nodeOf []int32) *Detector {
	return &Detector{Table: table, links: links, machine: machine, nodeOf: nodeOf}
}

// EvictionError returns an error that matches ErrEvicted if this rank is evicted, and otherwise nil.
func (d *Detector) EvictionError() error {
	if !d.Evicted() {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrEvicted, cmp.Or(d.Reason(d.self), "the other ranks have given it up for dead"))
}

// HandleChanges tells the machine of each peer that has ended, after the last frames of that peer.
func (d *Detector) HandleChanges() {
	ended, evicted := d.TakeEnded()
	if evicted {
		d.links.Local().Shutdown()
		d.machine.Evict(d.EvictionError())
	}
	// The news goes out before any peer is dropped, so that a peer that is evicted hears of that.
	d.announceEvictions()
	for _, peer := range ended {
		d.links.To(peer).Drop(peer)
		if d.State(peer) == Left && !evicted {
			d.machine.Finalized(peer)
		} else {
			d.machine.Fail(peer, d.Reason(peer))
		}
	}
	d.connectRing()
	if !d.JobEnding() {
		// Live peers may give up a collective because of the death, and this rank must not wait for them in vain.
		d.machine.SubscribeToClose()
	}
}

// Tick is called a few times a second. It passes on the evictions that have waited for a majority, and keeps the ring closed.
func (d *Detector) Tick() {
	d.announceEvictions()
	d.connectRing()
}

// announceEvictions passes deaths on to the other nodes. The death of an Unreachable rank waits until this side is known
// to have the majority. Otherwise a host that is cut off would evict the very ranks that are to go on without it.
func (d *Detector) announceEvictions() {
	if d.awaitsMajority() && !d.Evicted() && d.ConfirmMajority() {
		d.outvote()
	}
	for _, dead := range d.takeEvictions() {
		d.announce(dead)
	}
}

func (d *Detector) connectRing() {
	next := d.nextAlive()
	if !d.JobEnding() && d.nodeOf[next] != d.nodeOf[d.self] {
		d.links.Connect(next)
	}
}

// ConfirmMajority reports whether this rank is known not to be on the losing side of a partition.
// It connects to one live rank on each node that has not been heard from recently, so that a later call knows more.
func (d *Detector) ConfirmMajority() bool {
	if !d.mayBePartitioned() {
		return true
	}
	reached := map[int32]bool{d.nodeOf[d.self]: true}
	for peer, node := range d.nodeOf {
		reached[node] = reached[node] || slices.ContainsFunc(d.links.Networks, func(n link.Network) bool { return n.Reaches(peer) })
	}
	contacted := maps.Clone(reached)
	for peer, node := range d.nodeOf {
		if !contacted[node] && d.State(peer) == Alive {
			contacted[node] = true
			d.links.Connect(peer)
		}
	}
	return d.count(func(peer int) bool { return reached[d.nodeOf[peer]] }).majority()
}

// RecordOwnEnd records that this rank ends, as Left or Failed. The other nodes are told of a failure.
func (d *Detector) RecordOwnEnd(state State) {
	d.Record(d.self, state, "")
	if state == Failed {
		d.announce(d.self)
	}
}

func (d *Detector) announce(dead int) {
	for _, network := range d.links.Networks {
		network.Announce(dead)
	}
}
