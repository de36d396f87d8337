//go:build race

package race

import "sync/atomic"

// Enabled reports whether the race detector is built in.
const Enabled = true

var handovers atomic.Uint64

// Handover is called before data is published, and after it is seen.
func Handover() { handovers.Add(1) }
