package limit

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// maxSize bounds every size from the command line or a report, so that sums and percentages cannot overflow.
	maxSize    int64 = 1 << 50
	maxPercent       = 1000
)

// Margin is the headroom above a measured figure: a percentage of that figure or a fixed size, whichever is more.
type Margin struct {
	percent float64
	bytes   int64
}

// defaultMargin is the margin that shmtop run uses for its suggestions.
var defaultMargin = Margin{percent: 20, bytes: 16 * size.MiB}

// ParseMargin reads "10%" or "512M".
func ParseMargin(text string) (*Margin, error) {
	text = strings.TrimSpace(text)
	if number, ok := strings.CutSuffix(text, "%"); ok {
		if percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && percent >= 0 && percent <= maxPercent {
			return &Margin{percent: percent}, nil
		}
		return nil, fmt.Errorf("%q is not a percentage from 0 to %d", text, maxPercent)
	}
	// A bare number is refused, because a user who types 10 means a percentage or mebibytes, never bytes.
	if number, err := strconv.ParseFloat(text, 64); err == nil && number > 0 {
		return nil, fmt.Errorf("%[1]s needs a unit, as in %[1]s%% or %[1]sM", text)
	}
	bytes, err := size.Parse(text)
	if err != nil || bytes > maxSize {
		return nil, fmt.Errorf("%q is neither a percentage, such as 10%%, nor a size, such as 512M", text)
	}
	return &Margin{bytes: bytes}, nil
}

// addTo returns the limit for the figure basis, which the text what describes. A nil margin stands for the default.
func (m *Margin) addTo(basis int64, what string) amount {
	if m == nil {
		m = &defaultMargin
	}
	room := max(int64(float64(basis)*m.percent/100), m.bytes)
	return amount{
		bytes:  roundUp(basis+room, size.MiB),
		reason: fmt.Sprintf("%s %s, plus a margin of %s", size.Format(basis), what, size.Format(room)),
	}
}
