// Package show formats accounting reports as tables, JSON and CSV. It measures and derives nothing.
package show

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
)

// Text makes text from another process safe to print on a terminal. Control characters, invisible characters and
// invalid bytes become escapes such as \n and \x1b.
func Text(raw string) string {
	var text strings.Builder
	for len(raw) > 0 {
		r, width := utf8.DecodeRuneInString(raw)
		if r != utf8.RuneError && strconv.IsGraphic(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.Quote(raw[:width]), `"`))
		}
		raw = raw[width:]
	}
	return text.String()
}

// Width returns the number of terminal cells that text occupies. ANSI styles occupy none.
func Width(text string) int { return ansi.StringWidthWc(text) }

// Truncate shortens text to at most width terminal cells, and marks the cut with an ellipsis.
func Truncate(text string, width int) string { return ansi.TruncateWc(text, width, "…") }

// PadLeft aligns text to the right of width terminal cells.
func PadLeft(text string, width int) string {
	return strings.Repeat(" ", max(width-Width(text), 0)) + text
}

// PadRight aligns text to the left of width terminal cells.
func PadRight(text string, width int) string {
	return text + strings.Repeat(" ", max(width-Width(text), 0))
}

// Processes returns "1 process" or "5 processes".
func Processes(n int) string { return Count(n, "process", "processes") }

// Count returns "1 process" or "5 processes", given both forms of the noun.
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// MaxNamed is how many items of a list a summary names.
const MaxNamed = 6

// Abridge joins the first few items with commas, and counts the rest.
func Abridge(items []string) string {
	if len(items) > MaxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:MaxNamed], ", "), len(items)-MaxNamed)
	}
	return strings.Join(items, ", ")
}
