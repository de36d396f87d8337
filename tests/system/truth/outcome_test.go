//go:build system

package truth

import (
	"fmt"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// outcome is what one run of a program gave. Sizes are in bytes.
type outcome struct {
	truth int64 // the kernel's highest unreclaimable charge

	// From shmtop.
	peak       int64
	exact      bool
	suggestion int64 // 0 if there is none
	summary    string

	tools toolFigures // only for a Slurm job
}

// faults lists the promises that shmtop broke.
func (o outcome) faults() []string {
	var faults []string
	tolerance := max(o.truth*3/100, 8*size.MiB)
	switch {
	case o.peak < o.truth-tolerance:
		faults = append(faults, fmt.Sprintf("the peak is %s too low", size.Format(o.truth-o.peak)))
	case o.peak > o.truth+tolerance && o.exact:
		faults = append(faults, fmt.Sprintf("the peak is %s too high, and called exact", size.Format(o.peak-o.truth)))
	}
	switch ceiling := o.truth*13/10 + 64*size.MiB; {
	case o.suggestion == 0:
		faults = append(faults, "nothing is suggested")
	case o.suggestion > ceiling:
		faults = append(faults, fmt.Sprintf("the suggestion is over %s", size.Format(ceiling)))
	}
	return faults
}

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		truth, peak, suggestion int64 // in MiB
		exact                   bool
		want                    int
	}{
		{100, 92, 128, true, 0},
		{100, 91, 128, true, 1},
		{100, 91, 128, false, 1},
		{100, 108, 128, true, 0},
		{100, 109, 128, true, 1},
		{100, 150, 194, false, 0},
		{100, 150, 195, false, 1},
		{100, 100, 0, true, 1},
		{1000, 970, 1200, true, 0},
		{1000, 969, 1200, true, 1},
	} {
		o := outcome{truth: c.truth * size.MiB, peak: c.peak * size.MiB, suggestion: c.suggestion * size.MiB, exact: c.exact}
		if got := o.faults(); len(got) != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
