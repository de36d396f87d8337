// Package private holds what the packages above comm need from it, and users do not.
package private

import "github.com/onecopy-hpc/onecopy/transport"

// Comm is a *comm.Comm, which this package cannot name since comm imports it.
type Comm interface{ Size() int }

// Channel returns a communicator's channel for a protocol. Its messages match no others, it stays open while the
// communicator finalizes, and a rank that closes it fails whatever waits for that rank. Package comm sets it.
var Channel func(Comm) *transport.Channel

// BeginLoader records that the calling goroutine runs the loader of a table on c, until it calls end.
// Meanwhile the collectives that need the waiting ranks of c are refused. For a table that is loaded by name, c is nil,
// and any rank may be waiting. Package comm sets it.
var BeginLoader func(c Comm, waiting []int) (end func())

// Node identifies a node of a job, whatever the communicator.
type Node struct {
	Job   uint32 // 0 for a job of one node
	Index int    // as the world numbers its nodes
}

// NodeOf returns the caller's node. Package comm sets it.
var NodeOf func(Comm) Node
