//go:build system

package windows

import (
	"errors"
	"testing"

	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// An answer and a hang-up can both come within one read. That shows only where a CPU stalls, as in a guest on a busy host.
func testManyHandovers(t *testing.T) {
	segment, err := shm.Create("handed", 1)
	harness.Check(t, err)
	offer, err := segment.Offer()
	harness.Check(t, err)
	for range 5000 {
		fetched, err := shm.Fetch(t.Context(), offer.Address())
		harness.Check(t, err)
		harness.Check(t, fetched.Close())
	}
	harness.Check(t, errors.Join(offer.Close(), segment.Close()))
}
