package metrics

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// The maximum lengths of label values, in bytes. Processes and cgroups can give themselves names of any length.
const (
	maxIDBytes   = 256 // of a job or a run
	maxNameBytes = 64  // of a user or a program
)

// label converts text into a label value: valid UTF-8 of at most maxBytes bytes. Different texts get different labels,
// because a duplicate label would fail every scrape.
func label(raw string, maxBytes int) string {
	text := raw
	if show.Text(raw) != raw {
		text = strconv.QuoteToGraphic(raw) // escaping alone could give the text of another ID
	}
	// A truncated label ends in a hash of the whole text. Truncating between characters loses fewer than utf8.UTFMax
	// bytes, so a truncated label is longer than any complete label, and cannot equal one.
	if len(text) <= maxBytes-utf8.UTFMax {
		return text
	}
	digest := sha256.Sum256([]byte(raw))
	ending := fmt.Sprintf("~%x", digest[:12])
	return strings.ToValidUTF8(text[:maxBytes-len(ending)], "") + ending
}
