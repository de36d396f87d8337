// Package oom detects whether the kernel's OOM killer has killed processes in a cgroup.
package oom

import (
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Event describes one or more OOM kills. The kernel counts them by cgroup, and does not say which process it killed.
type Event struct {
	Kills int64 `json:"kills"`
	// Limit is the lowest limit of the cgroup and its ancestors, or nil if there is none. Peak is the highest charge,
	// cache included, of the cgroup that has that limit, or else of the watched cgroup. Old kernels keep no peak.
	Limit *int64 `json:"limit_bytes"`
	Peak  *int64 `json:"cgroup_peak_bytes"`
}

// Figures formats the limit and the peak for a message.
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

// Watch counts a cgroup's OOM kills from some moment on. The zero value never sees a kill. One goroutine may use a
// Watch at a time.
type Watch struct {
	lineage []cgroup.Group // the nearest cgroup that counts kills, and then its ancestors
	subtree *subtree       // nil where the cgroup's own counter is enough
	before  int64          // the kills that are not reported: those before Begin, and those claimed
}

// Begin starts to watch the caller's cgroup. Where that cannot be read, no kill is ever seen.
func Begin() Watch {
	return begin(new(cgroup.Hierarchy).Of(os.Getpid()))
}

// BeginIn starts to watch the cgroup with the given path and its descendants, including those that are created later
// and removed before the next call of Kills. On v1 that needs a goroutine, which runs until the process exits.
func BeginIn(path string) Watch {
	w := begin(new(cgroup.Hierarchy).Group(path))
	if len(w.lineage) > 0 && w.lineage[0].Version == cgroup.V1 {
		w.subtree = watchSubtree(w.lineage[0].Dir)
		w.before = 0 // a subtree counts from its creation
	}
	return w
}

// Tally counts the OOM kills below a cgroup on v1 separately for each cgroup, so that one goroutine serves many jobs.
type Tally struct{ subtree *subtree }

// BeginTally starts to count. Its goroutine runs until the process exits.
func BeginTally(top cgroup.Group) Tally {
	s := watchSubtree(top.Dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byCgroup = map[string]int64{}
	return Tally{s}
}

// Take returns the kills since the last call, by the directory of the cgroup. Unless fresh is set, it reads nothing,
// and a kill that no cgroup's limit caused may show only after two seconds.
func (t Tally) Take(fresh bool) map[string]int64 {
	s := t.subtree
	s.mu.Lock()
	defer s.mu.Unlock()
	if fresh {
		s.update()
	}
	kills := s.byCgroup
	s.byCgroup = map[string]int64{}
	return kills
}

// begin starts to watch the result of a cgroup lookup. If the lookup failed, it returns the zero Watch.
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

// Kills returns the kills since Begin, or nil if there were none. The kernel counts a kill before it sends SIGKILL, so
// the count is up to date once the victim has died. While there are no kills, a call reads one file.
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
		// If two limits are equal, the outer cgroup reaches its limit first.
		if limit := group.Limit(); limit <= tightest && limit != cgroup.Unlimited {
			binding, tightest = group, limit
			event.Limit = &limit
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

// Claim is like Kills, for a caller that has seen a process die of SIGKILL. It uses up one kill, so that one kill never
// explains two deaths.
func (w *Watch) Claim() *Event {
	event := w.Kills()
	if event != nil {
		w.before++
	}
	return event
}
