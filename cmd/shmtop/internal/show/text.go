// Package show prints reports, for people and for programs. It measures and derives nothing.
package show

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text makes another process's text safe for a terminal: control characters, invisible ones and invalid
// bytes become escapes like \n and \x1b.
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

// Count returns "1 process" or "5 processes", given both forms of the noun.
func Count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
