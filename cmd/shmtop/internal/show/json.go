package show

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
)

// JSON writes a value as indented JSON that is also safe for a terminal.
func JSON[T any](w io.Writer, value T) error { return writeJSON(w, value, "  ") }

// JSONLine is [JSON] on one line.
func JSONLine[T any](w io.Writer, value T) error { return writeJSON(w, value, "") }

// writeJSON writes a value as JSON, with every non-printing character escaped.
func writeJSON[T any](w io.Writer, value T, indent string) error {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// encoding/json escapes only the ASCII control characters, but terminals act on others too.
	var text strings.Builder
	for _, r := range encoded.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}
