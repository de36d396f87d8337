// Package winopt defines the settings that a win.Option changes. They are in an internal package so that package rma
// can set one, RMA, which users cannot.
package winopt

import (
	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/shm"
)

// Options says how a window, table or shared value is allocated. Package win documents the option behind each field.
type Options struct {
	Lazy, Noncontiguous, Aligned, Named, Interleaved, NpyHeader bool

	Alignment int    // in bytes
	Name      string // of the file in /dev/shm, if Named is set
	HugePages shm.HugePages

	// These fields are only for a shared value.
	HasBuilder, PerNode, Cached bool
	Builder                     int
	CachePath, CacheVersion     string

	RMA *RMA
}

// RMA makes win.AllocateShared allocate the memory of an RMA window, and carry that window's own agreement in the same
// rounds. The communicator may then span nodes. Each node gets a shared window, whose ranks are the node's in the same
// order. Its PartOf, Fence and Free must not be used.
type RMA struct {
	// Package rma sets these fields.
	Own     Part
	Invalid error // what is wrong with this rank's arguments, if anything
	// TrailerBytes is how many zeroed bytes follow the parts in the segment. They start on a page and are not reserved.
	TrailerBytes int

	// The allocation sets these fields.
	Comm    *comm.Comm // a duplicate, which the shared window closes
	Parts   []Part     // every rank's Own
	Trailer []byte     // nil in a named file, which must hold only elements
	// Release closes the shared window. Freed says that all live ranks do so.
	Release func(freed bool) error
}

// Part is what a rank tells the others about its part of an RMA window.
type Part struct {
	Length   int
	RaceID   race.Part
	ReadOnly bool
	Messages bool // the rank reaches some part by messages, so servers are needed
}

// Option is a win.Option that sets Options.RMA.
func (r *RMA) Option(o *Options) { o.RMA = r }
