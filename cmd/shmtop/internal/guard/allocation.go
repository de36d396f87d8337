package guard

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// Queries for a job's allocation use exponential backoff. The pause doubles from firstRetry to maxRetry until there is
// an answer, and from firstRefresh to maxRefresh each time the answer changes.
const (
	firstRetry   = 2 * time.Second
	firstRefresh = 30 * time.Second
	maxRetry     = time.Minute
	maxRefresh   = 5 * time.Minute
)

// allocationQuery asks the controller how much memory a job has on this node.
type allocationQuery struct {
	job  string
	node string // empty unless the job's cgroup names it
	// nodes returns the names that this host may have in Slurm. It caches them, because the steps that reveal them may
	// end.
	nodes func() []string
	// exempt names the partitions whose jobs have no limit.
	exempt []string
	// partition holds the controller's answer once there is one. A running job cannot change its partition.
	partition *atomic.Pointer[string]
}

type allocationAnswer struct {
	asked time.Time
	bytes int64 // 0 if the job has no allocation of memory
	// exemptIn is the job's partition if that is exempt. bytes is then 0.
	exemptIn string
	err      error
}

func queryFor(job accounting.Job, exempt []string) allocationQuery {
	q := allocationQuery{exempt: exempt, partition: new(atomic.Pointer[string])}
	q.job, q.node, _ = strings.Cut(strings.TrimPrefix(job.ID, string(accounting.SlurmJob)+":"), "@")
	var daemons []int
	for _, p := range job.Processes {
		if p.SlurmDaemon {
			daemons = append(daemons, p.PID)
		}
	}
	q.nodes = sync.OnceValue(func() []string { return slurm.LocalNodes(q.job, daemons) })
	return q
}

func (q allocationQuery) ask() allocationAnswer {
	asked := time.Now()
	if len(q.exempt) > 0 && q.partition.Load() == nil {
		partition, err := slurm.PartitionOf(q.job)
		if err != nil {
			return allocationAnswer{asked: asked, err: err}
		}
		q.partition.Store(&partition)
	}
	if partition := q.partition.Load(); partition != nil && slices.Contains(q.exempt, *partition) {
		return allocationAnswer{asked: asked, exemptIn: *partition}
	}
	allocations, err := slurm.Allocations(q.job)
	if err != nil {
		return allocationAnswer{asked: asked, err: err}
	}
	return allocationAnswer{asked: asked, bytes: q.localBytes(allocations)}
}

// localBytes picks this node's allocation. If the node's name cannot be found, it takes the highest allocation, so that
// no job within its allocation is stopped.
func (q allocationQuery) localBytes(allocations map[string]slurm.Allocation) int64 {
	if own, found := allocations[q.node]; found {
		return own.Bytes
	}
	var sizes []int64
	for _, allocation := range allocations {
		sizes = append(sizes, allocation.Bytes)
	}
	if slices.Min(sizes) < slices.Max(sizes) {
		for _, node := range q.nodes() {
			if own, found := allocations[node]; found {
				return own.Bytes
			}
		}
	}
	return slices.Max(sizes)
}

// poll queries the allocation at once and then with exponential backoff, and sends each answer, until ctx is done.
func (q allocationQuery) poll(ctx context.Context, slots requestSlots, answers chan<- allocationAnswer) {
	known := int64(-1)
	for pause := firstRetry / 2; ; {
		var answer allocationAnswer
		slots.do(ctx, func() { answer = q.ask() })
		if ctx.Err() != nil {
			return
		}
		switch {
		case answer.err == nil && answer.bytes != known:
			known = answer.bytes
			pause = firstRefresh
		case known < 0:
			pause = min(2*pause, maxRetry)
		default:
			pause = min(2*pause, maxRefresh)
		}
		select {
		case answers <- answer:
		case <-ctx.Done():
		}
		if answer.exemptIn != "" {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
