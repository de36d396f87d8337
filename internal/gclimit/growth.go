package gclimit

// confirmCycles is for how many collections a rise of the live heap must last, when there is no headroom.
const confirmCycles = 6

// growth tells a live heap that has grown from one that only seems so. All that is allocated during a collection
// counts as live until the next, and a limit that followed it would take memory that the cgroup does not have.
type growth struct {
	needed int64 // as last confirmed
	since  int64 // the collection that first found more, or 0
	lowest int64 // what has been needed since then
}

func (g *growth) pending() bool { return g.since != 0 }

// confirmed takes a reading, and returns how much memory the process is known to need.
func (g *growth) confirmed(now runtimeState, hasHeadroom bool) int64 {
	// A rise by half is taken for real, since a limit far below the live heap would keep the collector running.
	rise := now.needed - g.needed
	switch {
	case hasHeadroom || rise <= minShare/2 || rise > g.needed/2:
		*g = growth{needed: now.needed}
	case !g.pending():
		g.since, g.lowest = now.cycles, now.needed
	case now.cycles < g.since+confirmCycles:
		g.lowest = min(g.lowest, now.needed)
	default:
		*g = growth{needed: min(g.lowest, now.needed)}
	}
	return g.needed
}
