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
