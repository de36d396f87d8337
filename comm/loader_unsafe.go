package comm

import (
	"context"
	"runtime/pprof"
	"unsafe"
)

// lineage marks a goroutine, and all that it starts. It is the address of a set of profiler labels,
// which is the only thing that Go passes on to a new goroutine. A context would not do, as a loader may use one from outside.
type lineage unsafe.Pointer

// Package pprof has no way to read a goroutine's labels. The runtime keeps these two names for that purpose.

//go:linkname currentLineage runtime/pprof.runtime_getProfLabel
func currentLineage() lineage

//go:linkname setLineage runtime/pprof.runtime_setProfLabel
func setLineage(lineage)

// beginLineage gives the calling goroutine a new mark, until it calls end.
func beginLineage() (mark lineage, end func()) {
	previous := currentLineage()
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("onecopy", "loader")))
	return currentLineage(), func() { setLineage(previous) }
}
