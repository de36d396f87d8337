package gclimit

import (
	"runtime"
	"runtime/metrics"
)

// runtimeState is one reading of the runtime's metrics. Unlike MemStats, they do not stop the world.
type runtimeState struct {
	heap
	cycles int64 // collections so far
	limit  int64 // the soft memory limit
}

func readRuntime() runtimeState {
	var total, released, free, objects, live int64
	var state runtimeState
	wanted := []struct {
		name  string
		value *int64
	}{
		{"/memory/classes/total:bytes", &total},
		{"/memory/classes/heap/released:bytes", &released},
		{"/memory/classes/heap/free:bytes", &free},
		{"/memory/classes/heap/objects:bytes", &objects},
		{"/gc/heap/live:bytes", &live},
		{"/gc/scan/total:bytes", &state.scannable},
		{"/gc/cycles/total:gc-cycles", &state.cycles},
		{"/gc/gomemlimit:bytes", &state.limit},
	}
	samples := make([]metrics.Sample, len(wanted))
	for i, w := range wanted {
		samples[i].Name = w.name
	}
	metrics.Read(samples)
	for i, w := range wanted {
		*w.value = int64(samples[i].Value.Uint64())
	}
	state.garbage = free + max(objects-live, 0)
	state.needed = total - released - state.garbage
	return state
}

// afterEachCollection calls fn soon after each collection from now on. fn must not block.
func afterEachCollection(fn func()) {
	// An object with a pointer gets an allocation of its own, so the next collection frees it.
	runtime.AddCleanup(new(*byte), func(struct{}) {
		afterEachCollection(fn)
		fn()
	}, struct{}{})
}
