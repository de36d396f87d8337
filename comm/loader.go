package comm

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

var errInLoader = errors.New("a table's loader cannot call this collective, since only one process on each node runs " +
	"the loader while the others wait: call it before or after the load")

// loader is a call of a table's loader that has not returned yet.
type loader struct {
	comm    *Comm   // on which the table is loaded; nil if it is loaded by name
	waiting []int   // the ranks of comm that run no loader, and wait for one
	lineage lineage // of the goroutine that runs it
}

// loaders lists the running loaders of this process. Every collective reads count, and the rest only if that is not 0.
var loaders struct {
	count atomic.Int32
	mu    sync.Mutex
	list  []*loader
}

// beginLoader records that the calling goroutine runs a loader, until it calls end.
func beginLoader(c *Comm, waiting []int) (end func()) {
	mark, endLineage := beginLineage()
	l := &loader{comm: c, waiting: waiting, lineage: mark}
	loaders.mu.Lock()
	defer loaders.mu.Unlock()
	loaders.list = append(loaders.list, l)
	loaders.count.Add(1)
	return func() {
		endLineage()
		loaders.mu.Lock()
		defer loaders.mu.Unlock()
		loaders.list = slices.DeleteFunc(loaders.list, func(other *loader) bool { return other == l })
		loaders.count.Add(-1)
	}
}

// checkNotInLoader refuses a collective that the ranks waiting for a loader cannot join.
// It would hang, or they would take its messages for those of their next collective.
func (c *Comm) checkNotInLoader() error {
	if loaders.count.Load() == 0 {
		return nil
	}
	return c.checkLoaders()
}

func (c *Comm) checkLoaders() error {
	loaders.mu.Lock()
	defer loaders.mu.Unlock()
	for _, l := range loaders.list {
		// The load is itself a collective on its communicator, whichever goroutine asks and however the ranks are placed.
		// On another communicator, other goroutines of the waiting ranks may well answer a goroutine that no loader has started.
		if c == l.comm || l.excludesRankOf(c) && l.lineage == currentLineage() {
			return errInLoader
		}
	}
	return nil
}

// excludesRankOf reports whether some rank of c may be waiting for the loader.
func (l *loader) excludesRankOf(c *Comm) bool {
	if l.comm == nil { // any rank may have asked for the same name
		return c.Size() > 1
	}
	return c.job == l.comm.job && slices.ContainsFunc(l.waiting, func(rank int) bool {
		_, member := l.comm.Translate(rank, c)
		return member
	})
}
