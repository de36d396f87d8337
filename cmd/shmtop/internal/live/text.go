package live

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// The colours are the terminal's own, so they suit light and dark themes. None carries a meaning alone.
var (
	bold      = ansi.Style{}.Bold()
	faint     = ansi.Style{}.Faint()
	highlight = ansi.Style{}.Bold().Reverse(true)
	accent    = ansi.Style{}.ForegroundColor(ansi.Cyan)
	calm      = ansi.Style{}.ForegroundColor(ansi.Green)
	warning   = ansi.Style{}.ForegroundColor(ansi.Yellow)
	alarm     = ansi.Style{}.Bold().ForegroundColor(ansi.Red)
)

// longestText is more bytes than a line can show. A command line may have megabytes.
const longestText = 1024

// foreign makes another process's text safe to show.
func foreign(raw string) string { return show.Text(raw[:min(len(raw), longestText)]) }

// cells is the width of styled text on the screen.
func cells(text string) int { return ansi.StringWidthWc(text) }

func cut(text string, width int) string { return ansi.TruncateWc(text, width, "…") }

func spaces(n int) string { return strings.Repeat(" ", max(n, 0)) }

func padLeft(text string, width int) string { return spaces(width-cells(text)) + text }

func padRight(text string, width int) string { return text + spaces(width-cells(text)) }

// wrap breaks unstyled text into lines.
func wrap(text string, width int) []string { return strings.Split(ansi.WrapWc(text, width, ""), "\n") }

// spread puts left and right at the ends of a line, and cuts left if both do not fit.
func spread(left, right string, width int) string {
	room := width - cells(right) - 1
	if room < 1 {
		return left
	}
	return padRight(cut(left, room), room) + " " + right
}

// rule is a line across the screen, with a title in it.
func rule(title string, width int) string {
	return faint.Styled("─ ") + title + faint.Styled(" "+strings.Repeat("─", max(width-cells(title)-3, 0)))
}
