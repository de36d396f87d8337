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
func JSON[T any](w io.Writer, value T) error {
	encoded, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return writeEscaped(w, encoded)
}

// JSONLine is [JSON] on one line.
func JSONLine[T any](w io.Writer, value T) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeEscaped(w, encoded)
}

// writeEscaped writes encoded JSON with every non-printing character escaped.
func writeEscaped(w io.Writer, encoded []byte) error {
	// encoding/json escapes only the ASCII control characters, but terminals act on others too.
	var text strings.Builder
	for _, r := range string(encoded) {
		if r == '\n' || strconv.IsGraphic(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err := fmt.Fprintln(w, text.String())
	return err
}
