// Package status reads and writes the status page, on which a rank publishes its queues and what it waits for.
//
// A rank rewrites its page a few times a second during housekeeping, so the page adds no cost to messages. The pages
// of a node's ranks are at the start of their message segment, which [Read] finds through any one of the ranks.
package status

import "time"

// SegmentLabel is the name of the memfd that holds the pages, as /proc/PID/fd shows it.
const SegmentLabel = "onecopy-messages"

// Any stands for a wildcard peer or tag in a Wait, and for the tag of a call that has none.
const Any = -1

// Rank is the content of one rank's status page. It identifies other ranks by their ranks in the world.
type Rank struct {
	// Run is the same on all ranks of a job of several nodes, and tells it from other jobs. It is 0 in a job of one node.
	Run  uint32 `json:"-"`
	Rank int    `json:"rank"`
	Size int    `json:"size"` // of the job
	PID  int    `json:"pid"`  // in the rank's own PID namespace
	// Budget is the receive budget, and Queued is the part of it that the unexpected queue takes up.
	Budget int64 `json:"budget_bytes"`
	Queued int64 `json:"queued_bytes"`
	// Sent and Received count from the start of the job, and include the messages of collectives.
	Sent     Traffic `json:"sent"`
	Received Traffic `json:"received"`
	// LastTraffic is roughly when Sent or Received last changed.
	LastTraffic time.Time `json:"last_traffic"`
	// Written is when the page was written, and Changed when its traffic or waits last changed.
	Written time.Time `json:"written"`
	Changed time.Time `json:"changed"`
	// Busy says that the process has used CPU time since the previous page. A rank that only waits does not.
	Busy bool `json:"busy"`
	// Stalled are the first of the StalledCount senders that have used up their credit with this rank.
	Stalled      []int `json:"stalled_senders"`
	StalledCount int   `json:"stalled_count"`
	// Waits are the first of the WaitCount operations on which callers are blocked. A rank with none is computing or
	// polling.
	Waits     []Wait `json:"waits"`
	WaitCount int    `json:"wait_count"`
}

// Traffic is a number of messages, and the bytes in them.
type Traffic struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

// Wait is an operation on which a caller is blocked.
type Wait struct {
	// Call is what the program called, such as "Recv", "Barrier" or "Lock". Another process wrote it, so escape it
	// before printing.
	Call string `json:"call"`
	Why  Why    `json:"why"`
	Peer int    `json:"peer"`
	Tag  int    `json:"tag"`
	// Bytes is the length of the message for a send, or of the buffer for a receive.
	Bytes int64 `json:"bytes"`
	// Communicator identifies the communicator. It is the same on all of its ranks, and 0 for the world.
	Communicator uint64 `json:"communicator"`
}

// Why is what keeps an operation from finishing.
type Why uint8

// The reasons.
const (
	NotSent     Why = iota // the peer has sent no matching message
	NotReceived            // the peer has posted no matching receive
	NoCredit               // as NotReceived, and this sender is also out of credit with the peer
	InTransfer             // the data is on its way
	whys
)

func (w Why) String() string {
	return [...]string{"not sent", "not received", "no credit", "in transfer", "unknown"}[min(w, whys)]
}

// MarshalText returns the text of String.
func (w Why) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText parses the text of String. Any other text gives the value that prints as "unknown".
func (w *Why) UnmarshalText(text []byte) error {
	for *w = 0; *w < whys && w.String() != string(text); {
		*w++
	}
	return nil
}
