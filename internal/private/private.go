// Package private holds what the packages above comm need from it, and users do not.
package private

import "github.com/onecopy-hpc/onecopy/transport"

// Comm is a *comm.Comm, which this package cannot name since comm imports it.
type Comm interface{ Size() int }

// Channel returns a communicator's channel for a protocol. Its messages match no others, it stays open while the
// communicator finalizes, and a rank that closes it fails whatever waits for that rank. Package comm sets it.
var Channel func(Comm) *transport.Channel
