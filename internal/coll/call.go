package coll

// Call names a collective.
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
	ReduceScatterv // the last that fits in a tag
)

func (c Call) String() string {
	return [...]string{
		"Barrier", "Bcast", "Reduce", "Allreduce", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv",
		"Alltoall", "Alltoallv", "Scan", "Exscan", "ReduceScatter", "ReduceScatterv",
	}[c]
}

// The tag of a collective's message lets its receiver check that both ranks mean the same:
//
//	| 4 bits: call | 1 bit: spoiled | 1 bit: not empty | 1 bit: more segments | 20 bits: digest | 4 bits: turn |
//
// The digest is of the length, of the root, operator or counts, and of the history.
const (
	callShift  = 27
	spoiledBit = 1 << 26
	filledBit  = 1 << 25 // the empty message that opens a long Allreduce must never pass for an empty Allreduce
	moreBit    = 1 << 24
	digestBits = 20
	turnBits   = 4
	turnMask   = 1<<turnBits - 1
)

func signature(c Call, length, detail int) int {
	return int(c)<<callShift | min(length, 1)*filledBit | digestField(uint64(length)*lengthMixer+uint64(detail)*detailMixer)
}

const lengthMixer, detailMixer = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f

func digestField(digest uint64) int { return int(digest>>(64-digestBits)) << turnBits }
