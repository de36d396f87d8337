package recorder

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/peak"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
)

// maxGrowths is how many parts a record names as having grown.
const maxGrowths = 3

// snapshot divides the need at one poll into parts, by their names in a record.
type snapshot struct {
	at    time.Time
	need  int64
	parts map[string]int64
}

// growthTracker finds what grew while a job went from at most half of its peak to its peak. That takes seconds for a burst, and
// hours for a leak. The zero value is ready to use.
type growthTracker struct {
	// latest has the latest snapshot whose need has a given number of bits.
	latest   map[int]snapshot
	from, to snapshot
}

// beginEmpty says that the job had no memory at a time before the first poll.
func (g *growthTracker) beginEmpty(at time.Time) { g.from = snapshot{at: at} }

func (g *growthTracker) add(at time.Time, need int64, poll peak.Poll) {
	now := snapshot{at, need, partsOf(poll)}
	if g.latest == nil {
		g.latest = map[int]snapshot{}
	}
	if g.from.at.IsZero() {
		g.from = now
	}
	if need > g.to.need {
		g.to = now
		for _, earlier := range g.latest {
			if earlier.need <= need/2 && earlier.at.After(g.from.at) {
				g.from = earlier
			}
		}
	}
	g.latest[bits.Len64(uint64(need))] = now
}

func partsOf(poll peak.Poll) map[string]int64 {
	usage := poll.Usage
	parts := map[string]int64{"shared memory": usage.Shared, "socket buffers": usage.Sockets, "kernel memory": usage.Kernel}
	var sum int64
	for _, p := range poll.Processes {
		sum += p.Anonymous
	}
	// Forked processes each count the pages that they share, so the sum can exceed the cgroup's figure.
	scale := min(1, float64(usage.Anonymous)/float64(max(sum, 1)))
	for _, p := range poll.Processes {
		if p.Anonymous > noise {
			parts["private memory of "+p.Name] += int64(float64(p.Anonymous) * scale)
		}
	}
	parts["private memory of other processes"] = max(0, usage.Anonymous-sum)
	return parts
}

// grown returns the parts that grew most, largest first.
func (g *growthTracker) grown() []record.Growth {
	var grown []record.Growth
	seconds := g.to.at.Sub(g.from.at).Round(time.Millisecond).Seconds()
	for what, to := range g.to.parts {
		if from := g.from.parts[what]; to-from > accounting.Tolerance(g.to.need)/2 {
			grown = append(grown, record.Growth{What: what, From: from, To: to, Seconds: seconds})
		}
	}
	slices.SortFunc(grown, func(a, b record.Growth) int {
		return cmp.Or(cmp.Compare(b.To-b.From, a.To-a.From), cmp.Compare(a.What, b.What))
	})
	return grown[:min(len(grown), maxGrowths)]
}
