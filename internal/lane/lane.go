// Package lane numbers the channels of a communicator's group. Messages on one lane match no receive on another.
package lane

// The lanes.
const (
	Messages       = iota // the program's own messages
	Collectives           // the messages of collectives
	Shrink                // the agreement on the survivors
	Subsets               // the exchange among the members of a Subset
	FinalBarrier          // the barrier of Finalize
	FinalAgreement        // the agreement that replaces that barrier after a failure
	RMAPassive            // one-sided requests, which a rank serves until all have finalized
	RMAActive             // the signals of Post, Start, Complete and Wait
	Halos                 // the faces that the halos of a grid exchange
)

// A small group on one node can bypass the lane Collectives, through the collective slots in shared memory.
const (
	// MaxSlotMembers is the size of the largest such group.
	MaxSlotMembers = 32
	// MaxSlotPayload is the most bytes that a member can post.
	MaxSlotPayload = 256
)

// MaxBuffered is the length of the largest message that a rank can copy to its send buffer in shared memory.
// The buffer holds four of these.
const MaxBuffered = 256 << 10
