package live

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	axisWidth = 10 // "1023 MiB ┤"
	// The gauge turns to the warning colour, and then to the alarm colour, at these fractions of the limit.
	warningFraction, alarmFraction = 0.75, 0.9
)

var (
	risingEighths   = []rune(" ▁▂▃▄▅▆▇█")
	wideningEighths = []rune("·▏▎▍▌▋▊▉█")
)

// eighths returns how many eighths of the cell at index are filled, in a bar of cells cells that is filled to fraction.
// It rounds up, so that any fraction above 0 is visible.
func eighths(fraction float64, cells, index int) int {
	return clamp(int(math.Ceil(min(fraction, 1)*float64(8*cells)))-8*index, 0, 8)
}

// gauge returns a bar that shows a job's need against its limit, followed by the percentage.
func gauge(job *accounting.Job, nodeMemory int64, cells int) string {
	fraction := fullness(job, nodeMemory)
	if fraction < 0 {
		return "?"
	}
	var bar strings.Builder
	for i := range cells {
		bar.WriteRune(wideningEighths[eighths(fraction, cells, i)])
	}
	percent := fmt.Sprintf("%d%%", int(100*fraction))
	switch {
	case !need(job).exact:
		percent = "≥" + percent
	case fraction > 0 && fraction < 0.01:
		percent = "<1%"
	}
	style := healthy
	if fraction >= alarmFraction {
		style = alarm
		percent += "!"
	} else if fraction >= warningFraction {
		style = warning
	}
	filled := strings.TrimRight(bar.String(), "·")
	text := style.Styled(filled) + faint.Styled(bar.String()[len(filled):]) + " " + show.PadLeft(percent, 4)
	if limit(job) == nil {
		text += faint.Styled(" RAM")
	}
	return text
}

// graph draws the selected job's need over time. The last of its lines is the time axis.
func (m *model) graph(height int) []string {
	columns, rows := m.width-axisWidth, height-1
	past := m.history.jobs[m.selected.ID]
	if columns < 1 || rows < 1 || len(past.needs) == 0 {
		return nil
	}
	needs, covered := past.plot(columns, min(m.asked, time.Second))
	ceiling := slices.Max(needs)
	// The graph is scaled to the limit only if that is near, because a distant limit would flatten the curve.
	if bytes := limit(m.selected); bytes != nil && *bytes > ceiling && *bytes/2 <= ceiling {
		ceiling = *bytes
	}
	var lines []string
	for row := rows - 1; row >= 0; row-- {
		axis := "│"
		if row == rows-1 && ceiling > 0 {
			axis = size.Format(ceiling) + " ┤"
		} else if row == 0 && ceiling >= 0 {
			axis = "0 ┤"
		}
		plot := make([]rune, len(needs))
		for i, bytes := range needs {
			plot[i] = risingEighths[eighths(float64(bytes)/float64(max(ceiling, 1)), rows, row)]
			if bytes == unknownNeed && row == 0 {
				plot[i] = '?'
			}
		}
		lines = append(lines, faint.Styled(show.PadLeft(axis, axisWidth))+accent.Styled(show.PadLeft(string(plot), columns)))
	}
	return append(lines, faint.Styled(show.PadLeft(m.timeAxis(covered, len(needs)), m.width)))
}

// timeAxis labels the newer end of a graph, and also the older end if there is room.
func (m *model) timeAxis(covered time.Duration, width int) string {
	oldest, newest := "-"+covered.Round(time.Second).String(), "latest"
	if m.hasEnded() {
		newest = "ended"
	}
	if len(oldest)+len(newest) >= width {
		return newest
	}
	return oldest + show.PadLeft(newest, width-len(oldest))
}
