package group

import (
	"context"
	"runtime/pprof"
	"unsafe"
)

// goroutineMark identifies a goroutine together with all that it starts. It is the address of a set of profiler labels,
// which is the only thing that Go passes on to a new goroutine. A context would not do, as a loader may use one from outside.
type goroutineMark unsafe.Pointer

// Package pprof has no way to read a goroutine's labels. The runtime keeps these two names for that purpose.

//go:linkname currentMark runtime/pprof.runtime_getProfLabel
func currentMark() goroutineMark

//go:linkname setMark runtime/pprof.runtime_setProfLabel
func setMark(goroutineMark)

// markGoroutine gives the calling goroutine a new mark, until it calls unmark.
func markGoroutine() (mark goroutineMark, unmark func()) {
	previous := currentMark()
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("onecopy", "loader")))
	return currentMark(), func() { setMark(previous) }
}
