package watch

import (
	"runtime/debug"

	"github.com/onecopy-hpc/onecopy/internal/thp"
)

// Footprint is true if this process has disabled transparent huge pages for itself.
type Footprint bool

// ShrinkFootprint keeps this process small, because its memory is charged to the job that it measures. It may
// re-execute this program without transparent huge pages, so the caller must call it before reading any input.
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

// Without calls start with transparent huge pages allowed again, because a child process inherits the setting.
func (f Footprint) Without(start func() error) error {
	if f {
		thp.Allow()
		defer thp.Disable()
	}
	return start()
}
