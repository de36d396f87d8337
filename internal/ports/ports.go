// Package ports parses a range of TCP ports.
package ports

import (
	"fmt"
	"strconv"
	"strings"
)

// Range is the ports from First to Last. The zero Range leaves the choice to the kernel.
type Range struct{ First, Last uint16 }

// Parse reads "FIRST-LAST", Hydra's "FIRST:LAST", or one port.
func Parse(text string) (Range, error) {
	from, to, isRange := strings.Cut(strings.Replace(text, ":", "-", 1), "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return Range{}, fmt.Errorf("%q is not a range of ports from 1 to 65535, such as 50000-50100", text)
	}
	return Range{uint16(first), uint16(last)}, nil
}

// Len returns the number of ports.
func (r Range) Len() int { return int(r.Last) - int(r.First) + 1 }

// String returns the range as Parse reads it.
func (r Range) String() string { return fmt.Sprintf("%d-%d", r.First, r.Last) }
