//go:build race

package shmlink

import "sync/atomic"

var handovers atomic.Uint64

// noteHandover shows the race detector, which ignores mappings, that a message orders its sender's earlier
// stores before its receiver's later loads. That matters where several ranks share a process.
func noteHandover() { handovers.Add(1) }
