package recorder

import "time"

// These shares of a CPU add up to less than 1%, which leaves room for waking up, saving and collecting garbage.
const (
	listShare   = 0.0007 // for listing the jobs' cgroups
	searchShare = 0.0002 // for searching the whole hierarchy for Slurm's directories
	chargeShare = 0.0012 // for reading every job's charge
	pollShare   = 0.0012 // for polls, and for the extra steps that follow a growing job
	sampleShare = 0.001
	// budgetPeriod is how long an unused share is saved up.
	budgetPeriod = 5 * time.Minute
)

// budget is a token bucket of CPU time. It starts full.
type budget struct {
	share    float64
	left     time.Duration
	refilled time.Time
}

func newBudget(share float64) budget { return budget{share: share} }

func (b *budget) refill(now time.Time) {
	earned := min(now.Sub(b.refilled), budgetPeriod)
	b.left = min(b.left+time.Duration(float64(earned)*b.share), b.capacity())
	b.refilled = now
}

func (b *budget) capacity() time.Duration { return time.Duration(float64(budgetPeriod) * b.share) }

// spend takes CPU time from the budget. The debt is bounded, so that one costly reading does not stop all others for long.
func (b *budget) spend(cost time.Duration) { b.left = max(b.left-cost, -b.capacity()/10) }

// pauseFor returns the pause between readings of a given cost that keeps them within a share of a CPU, and within two bounds.
func pauseFor(cost time.Duration, share float64, least, most time.Duration) time.Duration {
	return min(max(time.Duration(float64(cost)/share), least), most)
}
