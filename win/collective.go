package win

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/collerr"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/shm"
)

// RankError is how every rank learns that an allocation or a loader failed, and where. Its field Rank is the lowest
// such rank, and Err is that rank's error: on the others, a copy that still matches the system error or the context's.
type RankError = collerr.RankError

// collective is the ranks of one allocation. It talks on a communicator of its own, so that a failure leaves the caller's usable.
type collective struct {
	comm  *comm.Comm
	offer *shm.Offer // this rank's, while it hands a segment out
}

// stepReport is what a rank tells the others at the end of a step. Each step uses a few of the fields.
type stepReport struct {
	Failed    bool
	Datatype  elem.Datatype
	OptionsID uint32
	Bytes     int
	HugeBytes int
	PageSize  int
	Address   offerAddress
}

// offerAddress is that of a shm.Offer, padded with zeros.
type offerAddress [40]byte

func (a offerAddress) String() string { return string(bytes.TrimRight(a[:], "\x00")) }

// openingReport is the report that opens an allocation.
func openingReport[T any](bytes int, o options) stepReport {
	datatype, _ := elem.DatatypeOf[T]() // the caller reports a bad type as its failure
	o.Trailer = nil                     // an address differs from process to process
	return stepReport{Bytes: bytes, Datatype: datatype, OptionsID: crc32.ChecksumIEEE(fmt.Append(nil, o))}
}

// checkRequests fails, on all ranks alike, unless each has the element type of rank 0 and the options of its node's owner.
func checkRequests(requests []stepReport, ownerOf func(rank int) int) error {
	for rank, r := range requests {
		switch owner := ownerOf(rank); {
		case r.Datatype != requests[0].Datatype:
			return &RankError{Rank: rank, Err: fmt.Errorf("its element type is %v, but that of rank 0 is %v", r.Datatype, requests[0].Datatype)}
		case r.OptionsID != requests[owner].OptionsID:
			return &RankError{Rank: rank, Err: fmt.Errorf("its options are not those of rank %d", owner)}
		}
	}
	return nil
}

// endStep ends a step. It returns every rank's report or, if the step failed anywhere, the same error everywhere.
func (t *collective) endStep(ctx context.Context, mine stepReport, failure error) ([]stepReport, error) {
	mine.Failed = failure != nil
	reports := make([]stepReport, t.comm.Size())
	if err := comm.Allgather(ctx, t.comm, []stepReport{mine}, reports); err != nil {
		return nil, err
	}
	for _, r := range reports {
		if r.Failed {
			return nil, t.agreeOnError(ctx, failure)
		}
	}
	return reports, nil
}

// agreeOnError spreads the error of the lowest rank that has one.
func (t *collective) agreeOnError(ctx context.Context, failure error) error {
	// An owner finds out only now whether it is why others could not fetch.
	if err := t.closeOffer(); failure == nil {
		failure = err
	}
	return collerr.Agree(ctx, t.comm, failure)
}

// startOffer offers a segment until withdraw, and returns where.
func (t *collective) startOffer(segment *shm.Segment) (at offerAddress, err error) {
	if t.offer, err = segment.Offer(); err == nil {
		copy(at[:], t.offer.Address())
	}
	return at, err
}

func (t *collective) closeOffer() error {
	offer := t.offer
	if t.offer = nil; offer == nil {
		return nil
	}
	return offer.Close()
}
