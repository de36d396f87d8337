package live

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// The colours come from the terminal's palette, so they suit light and dark themes. No meaning depends on colour alone.
var (
	bold      = ansi.Style{}.Bold()
	faint     = ansi.Style{}.Faint()
	highlight = ansi.Style{}.Bold().Reverse(true)
	accent    = ansi.Style{}.ForegroundColor(ansi.Cyan)
	healthy   = ansi.Style{}.ForegroundColor(ansi.Green)
	warning   = ansi.Style{}.ForegroundColor(ansi.Yellow)
	alarm     = ansi.Style{}.Bold().ForegroundColor(ansi.Red)
)

// maxTextBytes is more than a line can show. It bounds the work of escaping a command line, which can be megabytes
// long.
const maxTextBytes = 1024

// escape makes text from another process safe to show.
func escape(raw string) string { return show.Text(raw[:min(len(raw), maxTextBytes)]) }

// wrap breaks unstyled text into lines.
func wrap(text string, width int) []string { return strings.Split(ansi.WrapWc(text, width, ""), "\n") }

// labelled wraps text into a column beside a label, on a screen of the given width.
func labelled(label string, labelWidth int, text string, width int) []string {
	lines := wrap(text, max(width-labelWidth, labelWidth))
	for i := range lines {
		lines[i] = accent.Styled(show.PadRight(label, labelWidth)) + lines[i]
		label = ""
	}
	return lines
}

// justify puts left and right at the two ends of a line, and truncates left if both do not fit.
func justify(left, right string, width int) string {
	room := width - show.Width(right) - 1
	if room < 1 {
		return left
	}
	return show.PadRight(show.Truncate(left, room), room) + " " + right
}

// rule returns a horizontal line across the screen, with a title in it.
func rule(title string, width int) string {
	return faint.Styled("─ ") + title + faint.Styled(" "+strings.Repeat("─", max(width-show.Width(title)-3, 0)))
}
