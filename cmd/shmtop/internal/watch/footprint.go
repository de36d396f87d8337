package watch

import (
	"runtime/debug"

	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// Footprint is true if this process has turned its transparent huge pages off.
type Footprint bool

// ShrinkFootprint keeps this process small, since it is charged to the job that it measures.
// It may start this program again, so it must be called before any input is read.
func ShrinkFootprint() Footprint {
	debug.SetGCPercent(40)
	if thp.Restarted() {
		return true
	}
	if thp.AreAutomatic() {
		thp.Restart()
	}
	return false
}

// Without starts a program with the setting that we began with, since it would inherit ours.
func (f Footprint) Without(start func() error) error {
	if f {
		thp.Allow()
		defer thp.Disable()
	}
	return start()
}
