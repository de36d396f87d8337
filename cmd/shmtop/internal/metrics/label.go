package metrics

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// The most bytes in a label's value, whatever a process or a cgroup calls itself.
const (
	longestID   = 256 // of a job or a run
	longestName = 64  // of a user or a program
)

// label returns valid UTF-8 of at most longest bytes. Two IDs never get the same label, which would fail every scrape.
func label(raw string, longest int) string {
	text := raw
	if show.Text(raw) != raw {
		text = strconv.QuoteToGraphic(raw) // escaping alone could give the text of another ID
	}
	// Cutting between characters loses less than utf8.UTFMax bytes, so a label that is cut is longer than any that is whole.
	if len(text) <= longest-utf8.UTFMax {
		return text
	}
	digest := sha256.Sum256([]byte(raw))
	ending := fmt.Sprintf("~%x", digest[:12])
	return strings.ToValidUTF8(text[:longest-len(ending)], "") + ending
}
