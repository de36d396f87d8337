// Package oom tells whether the kernel has killed processes in the caller's cgroup for lack of memory.
package oom

import (
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Event is what is known of some kills. The kernel counts them by cgroup, and does not say whom it killed.
type Event struct {
	Kills int64 `json:"kills"`
	// Limit is the tightest among the cgroup and its ancestors, or nil if there is none. Peak is the highest
	// charge, cache included, of the cgroup that has that limit, or else of the caller's; old kernels keep none.
	Limit *int64 `json:"limit_bytes"`
	Peak  *int64 `json:"cgroup_peak_bytes"`
}

// Figures returns the limit and the peak for people.
func (e *Event) Figures() string {
	text := "no cgroup limit"
	if e.Limit != nil {
		text = "limit " + size.Format(*e.Limit)
	}
	if e.Peak != nil {
		text += fmt.Sprint(", peak ", size.Format(*e.Peak))
	}
	return text
}

// Watch remembers a cgroup's count of kills. The zero value sees none.
type Watch struct {
	lineage []cgroup.Group // from the nearest that counts
	subtree *subtree       // nil where the cgroup's own counter is enough
	before  int64
}

// Begin starts to watch the caller's cgroup. Where that cannot be read, no kill is ever seen.
func Begin() Watch {
	return begin(new(cgroup.Hierarchy).Of(os.Getpid()))
}

// BeginIn is Begin for the cgroup with a path. It covers the cgroups below that too, even those that are
// created later and removed before the next call of Kills. On v1 that takes a goroutine, which lasts as long as the process.
func BeginIn(path string) Watch {
	w := begin(new(cgroup.Hierarchy).Group(path))
	if len(w.lineage) > 0 && w.lineage[0].Version == cgroup.V1 {
		w.subtree, w.before = watchSubtree(w.lineage[0].Dir), 0
	}
	return w
}

func begin(own cgroup.Group, err error) Watch {
	if err != nil {
		return Watch{}
	}
	// On v2 a cgroup without the memory controller is accounted in the nearest ancestor that has it.
	for lineage := own.Lineage(); len(lineage) > 0; lineage = lineage[1:] {
		if before, ok := lineage[0].OOMKills(); ok {
			return Watch{lineage: lineage, before: before}
		}
	}
	return Watch{}
}

// Kills returns the kills since Begin, or nil if there were none. The kernel counts each before it sends the signal.
// While there are none, a call reads one file.
func (w *Watch) Kills() *Event {
	if len(w.lineage) == 0 {
		return nil
	}
	binding := w.lineage[0]
	seen := w.count() - w.before
	if seen <= 0 {
		return nil
	}
	event := &Event{Kills: seen}
	tightest := cgroup.Unlimited
	for _, group := range w.lineage {
		// Of equal limits the outer is reached first.
		if limit := group.Limit(); limit <= tightest && limit != cgroup.Unlimited {
			binding, tightest, event.Limit = group, limit, &limit
		}
	}
	if peak, err := binding.Peak(); err == nil {
		event.Peak = &peak
	}
	return event
}

func (w *Watch) count() int64 {
	if w.subtree != nil {
		return w.subtree.kills()
	}
	count, _ := w.lineage[0].OOMKills()
	return count
}

// Claim is Kills for a process that died of SIGKILL. It uses up one kill, which then explains no other death.
func (w *Watch) Claim() *Event {
	event := w.Kills()
	if event != nil {
		w.before++
	}
	return event
}
