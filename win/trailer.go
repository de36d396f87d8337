package win

import (
	"os"

	"github.com/onecopy-hpc/onecopy/internal/private"
)

// A window's trailer is memory behind its parts, in which package rma keeps its locks without a second segment.

func init() {
	private.Trailer = func(w private.Window) []byte { return w.(interface{ trailerOf() []byte }).trailerOf() }
}

func (w *Window[T]) trailerOf() []byte { return w.trailer }

// SetTrailer is how [private.WithTrailer] reaches the options.
func (o *options) SetTrailer(bytes int) { o.trailerBytes = bytes }

// trailerSpan returns where the trailer lies. Without one it is empty, at the end of the parts.
func trailerSpan(parts layout, o options) span {
	if o.trailerBytes == 0 || o.named {
		return span{parts.bytes(), parts.bytes()}
	}
	start := roundUp(parts.bytes(), os.Getpagesize())
	return span{start, start + o.trailerBytes}
}
