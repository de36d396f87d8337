// Package winopt defines the settings that a win.Option changes. They are in an internal package so that package rma
// can set one, the trailer, which users cannot.
package winopt

import "github.com/onecopy-hpc/onecopy/shm"

// Options says how a window or table is allocated. Package win documents the option behind each field.
type Options struct {
	Lazy, Noncontiguous, Aligned, Named, Interleaved bool

	Alignment int    // in bytes
	Name      string // of the file in /dev/shm, if Named is set
	HugePages shm.HugePages

	TrailerBytes int // see WithTrailer
	Trailer      *[]byte
}

// WithTrailer returns a win.Option that adds so many zeroed bytes after the parts of a window, in the same segment.
// Package rma keeps its locks there. The allocation stores the bytes in *trailer. They start on a page and are not
// reserved. A window in a named file gets no trailer, because that file must hold only elements.
func WithTrailer(bytes int, trailer *[]byte) func(*Options) {
	return func(o *Options) { o.TrailerBytes, o.Trailer = bytes, trailer }
}
