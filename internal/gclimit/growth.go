package gclimit

// confirmCycles is the number of collections that a rise of the live heap must outlast when there is no headroom.
const confirmCycles = 6

// growth tells real growth of the live heap from apparent growth. Everything that is allocated during a collection
// counts as live until the next collection. A limit that followed that figure would use memory that the cgroup does not
// have.
type growth struct {
	needed int64 // the need as last confirmed
	since  int64 // the collection that first found more, or 0
	lowest int64 // the lowest need since that collection
}

func (g *growth) pending() bool { return g.since != 0 }

// confirmed takes a reading, and returns how much memory the process is known to need.
func (g *growth) confirmed(now runtimeState, hasHeadroom bool) int64 {
	// A rise by more than half is accepted at once, since a limit far below the live heap would keep the collector
	// running.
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
