package coll

import "errors"

// Call identifies a collective operation.
type Call uint8

// The collectives.
const (
	Barrier Call = iota
	Bcast
	Reduce
	Allreduce
	Gather
	Gatherv
	Scatter
	Scatterv
	Allgather
	Allgatherv
	Alltoall
	Alltoallv
	Scan
	Exscan
	ReduceScatter
	ReduceScatterv // the sixteenth, and so the last that fits in a tag

	// These are only names. Their messages are those of the blocking forms.
	Ibarrier
	Ibcast
	Iallreduce
)

func (c Call) String() string {
	return [...]string{
		"Barrier", "Bcast", "Reduce", "Allreduce", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv",
		"Alltoall", "Alltoallv", "Scan", "Exscan", "ReduceScatter", "ReduceScatterv", "Ibarrier", "Ibcast", "Iallreduce",
	}[c]
}

// isOneWay reports whether a rank's receivers need nothing more from it in order to receive. It can then wait for them
// to make room in its send buffer.
func (c Call) isOneWay() bool {
	const calls = 1<<Bcast | 1<<Reduce | 1<<Gather | 1<<Gatherv | 1<<Scatter | 1<<Scatterv | 1<<Scan | 1<<Exscan
	return calls>>c&1 != 0
}

// The tag of a collective's message lets the receiver check that both ranks are in the same call with the same arguments:
//
//	| 4 bits: call | 1 bit: mismatch | 1 bit: long parts | 1 bit: more segments | 20 bits: digest | 4 bits: call count |
//
// The digest covers the length, the root, operator or counts, and the communicator's history of calls.
const (
	callShift   = 27
	mismatchBit = 1 << 26
	longBit     = 1 << 25 // the sender's parts are too long to be forwarded, and will travel directly
	moreBit     = 1 << 24
	digestBits  = 20
	countBits   = 4
	countMask   = 1<<countBits - 1
)

// signature returns the part of the tag that depends on the arguments. Detail is the root, operator or counts.
func signature(c Call, length, detail int) int {
	return int(c)<<callShift | digestField(uint64(length)*lengthMixer+uint64(detail)*detailMixer)
}

const lengthMixer, detailMixer = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f

func digestField(digest uint64) int { return int(digest>>(64-digestBits)) << countBits }

// These errors are exported and documented by package comm.
var (
	ErrOverlap  = errors.New("another collective is running on this communicator: give each goroutine its own, with Dup")
	ErrMismatch = errors.New("the arguments do not agree")
)
