package win

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/private"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// Share gives every rank of c a read-only value, of which each node has one copy. It is collective. Rank 0 runs build, while the others
// sleep, and may pass nil: see [BuiltBy] and [PerNode]. The value is then copied into shared memory, and sent to the other nodes. [Shared] says what it may hold.
//
// Nothing may change or unmap the value while it is copied, after build has returned. Keep no reference to it, so that the builder's own copy
// can be given back to the system. A collective call inside build is an error, as in the loader of [LoadOnce].
//
// Share succeeds on every rank or fails on every rank, and leaves c usable, unless a rank dies or its context ends. If one rank is the cause, the error is a [*RankError].
// A value that does not fit in a node's memory is an error.
func Share[T any](ctx context.Context, c *comm.Comm, build func(context.Context, *Arena) (T, error), opts ...Option) (_ *Shared[T], err error) {
	defer func() {
		if err != nil {
			private.Of(c).Spares.Clear() // memory or descriptors may be short
			err = fmt.Errorf("sharing a value: %w", err)
		}
	}()
	s, err := beginSharing(ctx, c, build, opts)
	if err != nil {
		return nil, err
	}
	defer s.comm.Close()
	defer func() {
		_ = s.closeOffer()
		_ = s.image.release()
	}()
	b := builder[T]{build: build, label: valueLabel, options: s.options, mappers: s.localRanks, group: private.Of(c), waiting: s.waiting()}
	var failure error
	if s.builds(c.Rank()) {
		s.image, failure = b.loadOrBuild(ctx)
	}
	if err := s.distribute(ctx, failure); err != nil {
		return nil, err
	}
	b.saveIfBuilt(ctx, s.image)
	shared := newShared[T](s.image)
	s.image = nil
	return shared, nil
}

// everyNode is the builder's rank with PerNode.
const everyNode = -1

// sharing is one rank's state in Share. It takes these steps, and the ranks meet in endStep after each:
//
//  1. The builder makes the image. It is the owner on its node, and on any other node the lowest rank is.
//  2. The other owners reserve memory, and the builder broadcasts the image into it (sendToNodes).
//  3. The owners offer the image, and the other ranks map it at its address. If a rank has that address taken, its owner moves the
//     image, and the step is repeated (handOver).
//  4. The owners seal the image.
type sharing struct {
	*collective
	builder    int // a rank, or everyNode
	localRanks int
	image      *mappedImage // nil until this rank has it
}

func beginSharing[T any](ctx context.Context, c *comm.Comm, build func(context.Context, *Arena) (T, error), opts []Option) (*sharing, error) {
	o, invalid := applyOptions(forValue, opts, private.Of(c).OwnNode())
	mine := newRequest[byte](0, o.withoutCache())
	mine.Builder, mine.TypeID = o.Builder, typeID[T]()
	if o.PerNode {
		mine.Builder = everyNode
	}
	if o.Builder < 0 || o.Builder >= c.Size() {
		invalid = fmt.Errorf("BuiltBy names rank %d, but the ranks are 0 to %d", o.Builder, c.Size()-1)
	}
	if isBuilder := mine.Builder == c.Rank() || o.PerNode && mapNodes(c)[c.Rank()] == c.Rank(); build == nil && !isBuilder {
		build = func(context.Context, *Arena) (none T, _ error) { return none, nil } // it is never called
	}
	call, err := beginCollective(ctx, c, mine, errors.Join(invalid, checkBuild(build)), o)
	if err != nil {
		return nil, err
	}
	if err := call.checkValueRequests(reflect.TypeFor[T]()); err != nil {
		_ = call.comm.Close()
		return nil, err
	}
	s := &sharing{collective: call, builder: mine.Builder}
	if s.builder != everyNode {
		call.nodes.makeOwner(s.builder)
	}
	_, s.localRanks = call.nodes.split(call.nodes[c.Rank()])
	return s, nil
}

// withoutCache returns the options that the ranks of a node must agree on. Only the builder's cache file matters, and its version
// may come from an input that no other rank looks at.
func (o options) withoutCache() options {
	o.Cached, o.CachePath, o.CacheVersion = false, "", ""
	o.HasBuilder, o.Builder, o.PerNode = false, 0, false // checkValueRequests compares these
	return o
}

// checkValueRequests fails, on all ranks alike, unless each has the type and the builder of rank 0.
func (call *collective) checkValueRequests(own reflect.Type) error {
	for rank, r := range call.requests {
		switch first := call.requests[0]; {
		case r.TypeID != first.TypeID:
			return &RankError{Rank: rank, Err: fmt.Errorf("its type has other names or fields than that of rank 0; on rank %d it is %v", call.comm.Rank(), own)}
		case r.Builder != first.Builder:
			return &RankError{Rank: rank, Err: errors.New("its options BuiltBy and PerNode are not those of rank 0")}
		}
	}
	return nil
}

func (s *sharing) isOwner(rank int) bool { return s.nodes[rank] == rank }

func (s *sharing) builds(rank int) bool {
	return rank == s.builder || s.builder == everyNode && s.isOwner(rank)
}

// waiting returns the ranks that do not build.
func (s *sharing) waiting() (ranks []int) {
	for rank := range s.nodes {
		if !s.builds(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// distribute takes the steps that follow the build. Failure is this rank's in the build.
func (s *sharing) distribute(ctx context.Context, failure error) error {
	if s.builder != everyNode && s.localRanks < s.comm.Size() {
		if _, err := s.endStep(ctx, stepReport{}, failure); err != nil {
			return err
		}
		if err := s.sendToNodes(ctx); err != nil {
			return err
		}
	}
	for attempt, placed := 1, false; !placed; attempt++ {
		var err error
		placed, failure, err = s.handOver(ctx, failure, attempt == addressAttempts)
		if err != nil {
			return err
		}
	}
	if s.isOwner(s.comm.Rank()) {
		failure = s.image.memory.segment.Seal()
	}
	_, err := s.endStep(ctx, stepReport{}, failure)
	return err
}

// sendToNodes gives each owner a copy of the builder's image. The broadcast goes straight into that copy.
func (s *sharing) sendToNodes(ctx context.Context) error {
	rank := s.comm.Rank()
	header := make([]image.Header, 1)
	if rank == s.builder {
		header[0] = s.image.header
	}
	if err := comm.Bcast(ctx, s.comm, header, s.builder); err != nil {
		return err
	}
	color, key := comm.Undefined, rank
	if s.isOwner(rank) {
		color = 0
	}
	if rank == s.builder {
		key = -1 // the builder becomes rank 0 of the owners
	}
	owners, err := s.comm.Split(ctx, color, key)
	if err != nil {
		return err
	}
	if owners == nil {
		_, err := s.endStep(ctx, stepReport{}, nil)
		return err
	}
	defer owners.Close()
	met := false
	meetAndBroadcast := func(memory []byte) error {
		met = true
		if _, err := s.endStep(ctx, stepReport{}, nil); err != nil {
			return err
		}
		return comm.Bcast(ctx, owners, memory, 0)
	}
	if rank == s.builder {
		return meetAndBroadcast(s.image.bytes())
	}
	s.image, err = copyImage(ctx, valueLabel, header[0], s.localRanks, s.options, meetAndBroadcast)
	if !met { // this node has no room for the image
		_, err = s.endStep(ctx, stepReport{}, err)
	}
	return err
}

// handOver is one attempt to map each node's image at its owner's address, and reports whether all ranks have. In the last attempt,
// a rank relocates the image for itself. All ranks return the same err. Failure and moveFailure are this rank's alone, and the other
// ranks have yet to learn of them: failure comes from the step before, and moveFailure is for the next attempt.
func (s *sharing) handOver(ctx context.Context, failure error, isLast bool) (placed bool, moveFailure, err error) {
	rank := s.comm.Rank()
	owner := s.nodes[rank]
	var mine stepReport
	header := make([]image.Header, 1)
	if rank == owner && failure == nil {
		header[0] = s.image.header
		mine.Address, failure = s.startOffer(s.image.memory.segment)
	}
	offers, err := s.endStep(ctx, mine, failure)
	if err != nil {
		return false, nil, err
	}
	headers := make([]image.Header, s.comm.Size())
	if err := comm.Allgather(ctx, s.comm, header, headers); err != nil {
		return false, nil, err
	}
	if s.image == nil {
		var segment *shm.Segment
		segment, failure = shm.Fetch(ctx, offers[owner].Address.String())
		if failure == nil {
			s.image, failure = attachImage(segment, headers[owner], isLast, s.options)
		}
	}
	mine = stepReport{AddressTaken: errors.Is(failure, fs.ErrExist)}
	if mine.AddressTaken {
		failure = nil
	}
	reports, err := s.endStep(ctx, mine, failure)
	if err != nil {
		return false, nil, err
	}
	_ = s.closeOffer()
	for other, report := range reports {
		if report.AddressTaken && s.nodes[other] == owner {
			return false, s.giveUpAddress(), nil
		}
	}
	return !slices.ContainsFunc(reports, func(r stepReport) bool { return r.AddressTaken }), nil, nil
}

// giveUpAddress unmaps the image. The owner maps it again at another address.
func (s *sharing) giveUpAddress() (err error) {
	old := s.image
	s.image = nil
	if s.isOwner(s.comm.Rank()) {
		s.image, err = old.moved(s.options)
	}
	return errors.Join(err, old.release())
}
