package private

import "github.com/onecopy-hpc/onecopy/transport"

// RetiringChannel is a second channel like [Channel], which closes as soon as the communicator starts to finalize.
// Package comm sets it.
var RetiringChannel func(Comm) *transport.Channel

// Evicted returns an error that matches comm.ErrEvicted if the job goes on without this rank. To such a rank
// all others seem dead. It takes the endpoint's lock. Package comm sets it.
var Evicted func(Comm) error

// NoteLeft tells the launcher that a call fails because a live rank has given up. Package comm sets it.
var NoteLeft func(c Comm, rank int)

// WithTrailer returns a win.Option that puts so many zeroed bytes behind the parts of a window, in the same segment.
// They are not reserved. A window in a named file gets none, as the file holds only elements.
func WithTrailer[Option ~func(*Options), Options any, P interface {
	*Options
	SetTrailer(bytes int)
}](bytes int,
) Option {
	return func(o *Options) { P(o).SetTrailer(bytes) }
}

// Window is a *win.Window, which this package cannot name since win imports it.
type Window interface{ Closed() bool }

// Trailer returns the bytes that [WithTrailer] asked for, or nil. They start on a page. Package win sets it.
var Trailer func(Window) []byte
