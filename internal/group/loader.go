package group

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

var errInLoader = errors.New("a build function or a table's loader cannot call this collective, since only one process on each node runs " +
	"the loader while the others wait: call it before or after the load")

// loader is a call of a table's loader that has not returned yet.
type loader struct {
	group   *Group        // on which the table is loaded; nil if it is loaded by name
	waiting []int         // the members that run no loader, and wait for one
	mark    goroutineMark // of the goroutine that runs the loader
}

// loaders lists the running loaders of this process. It belongs to no job, since a table that is loaded by name does not.
// Every collective reads count, and takes mu only if that is not 0.
var loaders struct {
	count atomic.Int32
	mu    sync.Mutex
	list  []*loader
}

// BeginLoader records that the calling goroutine runs the loader of a table on g, until it calls end.
// Meanwhile the collectives that need the waiting members are refused.
// For a table that is loaded by name, g is nil, and any rank may be waiting.
func BeginLoader(g *Group, waiting []int) (end func()) {
	mark, unmark := markGoroutine()
	l := &loader{group: g, waiting: waiting, mark: mark}
	loaders.mu.Lock()
	defer loaders.mu.Unlock()
	loaders.list = append(loaders.list, l)
	loaders.count.Add(1)
	return func() {
		unmark()
		loaders.mu.Lock()
		defer loaders.mu.Unlock()
		loaders.list = slices.DeleteFunc(loaders.list, func(other *loader) bool { return other == l })
		loaders.count.Add(-1)
	}
}

// CheckNotInLoader refuses a collective that the ranks waiting for a loader cannot join.
// The collective would hang, or those ranks would take its messages for the messages of their next collective.
func (g *Group) CheckNotInLoader() error {
	if loaders.count.Load() == 0 {
		return nil
	}
	return g.checkLoaders()
}

func (g *Group) checkLoaders() error {
	loaders.mu.Lock()
	defer loaders.mu.Unlock()
	for _, l := range loaders.list {
		// The load is itself a collective on its own group, whichever goroutine asks and however the ranks are placed.
		// On another group, only the loader's own goroutines are refused: the waiting ranks may have other goroutines that answer the rest.
		if g == l.group || l.blocksMemberOf(g) && l.mark == currentMark() {
			return errInLoader
		}
	}
	return nil
}

// blocksMemberOf reports whether some member of g may be waiting for the loader.
func (l *loader) blocksMemberOf(g *Group) bool {
	if l.group == nil { // any rank may have asked for the same name
		return g.Size() > 1
	}
	return g.endpoint == l.group.endpoint && slices.ContainsFunc(l.waiting, func(rank int) bool {
		_, member := l.group.Translate(rank, g)
		return member
	})
}
