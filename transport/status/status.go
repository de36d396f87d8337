// Package status is the page on which a rank publishes its queues and what it waits for.
//
// A rank rewrites its page a few times a second, in the background, so its messages cost no more for it.
// The pages of a node's ranks lie at the start of their message segment, which [Read] finds through any of them.
package status

import "time"

// SegmentLabel is what /proc calls the memfd that holds the pages.
const SegmentLabel = "onecopy-messages"

// Any stands for a wildcard peer or tag in a Wait, and for the tag of a call that has none.
const Any = -1

// Rank is what one rank says about itself. Other ranks are named by their ranks in the world.
type Rank struct {
	// Run is the same on all ranks of a job of several nodes, and tells it from other jobs. It is 0 in a job of one node.
	Run  uint32 `json:"-"`
	Rank int    `json:"rank"`
	Size int    `json:"size"` // of the job
	PID  int    `json:"pid"`  // as the rank sees it
	// Queued is the part of Budget that holds messages which no receive has asked for.
	Budget int64 `json:"budget_bytes"`
	Queued int64 `json:"queued_bytes"`
	// Sent and Received count from the start, the messages of collectives included.
	Sent     Traffic `json:"sent"`
	Received Traffic `json:"received"`
	// LastTraffic is roughly when either last changed.
	LastTraffic time.Time `json:"last_traffic"`
	// Written is when the page was written, and Changed when its traffic or waits last changed.
	Written time.Time `json:"written"`
	Changed time.Time `json:"changed"`
	// Busy says that the process has used a processor since the page before, which a rank that only waits does not.
	Busy bool `json:"busy"`
	// Stalled are the first of the StalledCount senders that have used up their credit with this rank.
	Stalled      []int `json:"stalled_senders"`
	StalledCount int   `json:"stalled_count"`
	// Waits are the first of the WaitCount operations on which callers sleep. A rank with none computes, or polls.
	Waits     []Wait `json:"waits"`
	WaitCount int    `json:"wait_count"`
}

// Traffic is a number of messages, and the bytes in them.
type Traffic struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

// Wait is an operation on which a caller sleeps.
type Wait struct {
	// Call is what the program called, such as "Recv", "Barrier" or "Lock". It is another process's text.
	Call string `json:"call"`
	Why  Why    `json:"why"`
	Peer int    `json:"peer"`
	Tag  int    `json:"tag"`
	// Bytes is the length of the message to send, or of the room for the one to receive.
	Bytes int64 `json:"bytes"`
	// Communicator is the same on all of its ranks, and 0 for the world.
	Communicator uint64 `json:"communicator"`
}

// Why is what keeps an operation from finishing.
type Why uint8

// The reasons.
const (
	NotSent     Why = iota // the peer has sent no matching message
	NotReceived            // the peer has posted no matching receive
	NoCredit               // the same, and the peer's budget has no room for this sender either
	InTransfer             // the data is on its way
	whys
)

func (w Why) String() string {
	return [...]string{"not sent", "not received", "no credit", "in transfer", "unknown"}[min(w, whys)]
}

// MarshalText gives the String.
func (w Why) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText reads the String.
func (w *Why) UnmarshalText(text []byte) error {
	for *w = 0; *w < whys && w.String() != string(text); {
		*w++
	}
	return nil
}
