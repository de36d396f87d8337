package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// The margin on a suggestion covers the scheduler's own processes and the next run's variation.
	marginPercent = 20
	minMargin     = 16 * size.MiB
	// A job thrashes if none of its code fits in memory, and its open files pin slab that the need leaves out. The
	// suggestion allows for both, with at most codeAllowance plus a twentieth of the peak.
	codeAllowance  = 24 * size.MiB
	suggestionStep = 16 * size.MiB
	// supervisorsRSS covers shmtop and the batch script, which Slurm adds to a job's sum of RSS.
	supervisorsRSS = 24 * size.MiB
)

// Mebibytes is an amount as sbatch takes it, such as 864M.
type Mebibytes int64

func (m Mebibytes) String() string { return fmt.Sprintf("%dM", int64(m)) }

// MarshalText returns the amount with its unit.
func (m Mebibytes) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (m *Mebibytes) UnmarshalText(text []byte) error {
	count, err := strconv.ParseInt(strings.TrimSuffix(string(text), "M"), 10, 64)
	*m = Mebibytes(count)
	return err
}

// Request is the memory that a job was allocated on a node, and what it should request next time.
type Request struct {
	// Requested is what Slurm allocated.
	Requested *int64 `json:"requested_bytes"`
	// PerCPU says that the job asked with --mem-per-cpu, which sbatch does not take together with --mem.
	PerCPU bool `json:"requested_per_cpu"`
	// SuggestedMem and SuggestedMemPerCPU are values for sbatch --mem and --mem-per-cpu.
	SuggestedMem       *Mebibytes `json:"suggested_mem"`
	SuggestedMemPerCPU *Mebibytes `json:"suggested_mem_per_cpu"`
}

// Basis names the figure that a suggestion is computed from.
type Basis string

// The bases of a suggestion. BasisRSS and BasisPSS are for sites where Slurm's OverMemoryKill acts on those sums.
const (
	BasisNeed    Basis = "need"
	BasisEarlier Basis = "earlier_peak"
	BasisRSS     Basis = "rss_sum"
	BasisPSS     Basis = "pss_sum"
)

// Margin returns what a suggestion adds to a figure.
func Margin(bytes int64) int64 { return max(bytes/100*marginPercent, minMargin) }

// mappedFiles returns the disk files that the largest sample had mapped.
func (r *Report) mappedFiles() int64 {
	if r.Breakdown == nil {
		return 0
	}
	return r.Breakdown.CleanFiles + r.Breakdown.DirtyFiles
}

// cacheAllowance returns what a suggestion adds for code and slab, which the kernel counts as reclaimable.
func (r *Report) cacheAllowance() int64 {
	if r.Breakdown == nil {
		return 0
	}
	return min(r.mappedFiles()+r.Breakdown.Kernel, codeAllowance+orZero(r.Bytes)/20)
}

// suggest sets SuggestedMem to the highest of the peak, the earlier peak and the figure that the site enforces, plus
// the margin and the cache allowance. The result is never 0, because --mem=0 requests the whole node.
func (r *Report) suggest(enforced Basis) {
	bytes := orZero(r.Bytes)
	r.Basis = BasisNeed
	raise := func(basis Basis, to int64) {
		if to > bytes {
			r.Basis, bytes = basis, to
		}
	}
	raise(BasisEarlier, orZero(r.Earlier))
	switch {
	case enforced == BasisRSS:
		raise(BasisRSS, orZero(r.RSSSum)+supervisorsRSS)
	case enforced == BasisPSS && r.Breakdown != nil:
		raise(BasisPSS, orZero(r.Bytes)+r.Foreign+r.Breakdown.LazyFree+r.mappedFiles()-r.cacheAllowance())
	}
	steps := (bytes + Margin(bytes) + r.cacheAllowance() + suggestionStep - 1) / suggestionStep
	r.SuggestedMem = new(Mebibytes(steps * suggestionStep / size.MiB))
}

func (r *Report) dropSuggestion() {
	r.SuggestedMem, r.SuggestedMemPerCPU = nil, nil
	for i := range r.Components {
		r.Components[i].SuggestedMem, r.Components[i].SuggestedMemPerCPU = nil, nil
	}
}

// ApplyAllocation records the job's allocation on the report's node. It recomputes the suggestion per CPU, and for the
// figure that the site enforces.
func (r *Report) ApplyAllocation(allocation slurm.Allocation, enforced slurm.KillPolicy) {
	r.PerCPU = allocation.PerCPU
	if allocation.Bytes > 0 {
		r.Requested = &allocation.Bytes
	}
	if r.SuggestedMem == nil {
		return
	}
	r.suggest(map[slurm.KillPolicy]Basis{slurm.KillsOnRSS: BasisRSS, slurm.KillsOnPSS: BasisPSS}[enforced])
	if cpus := Mebibytes(allocation.CPUs); cpus > 0 {
		r.SuggestedMemPerCPU = new((*r.SuggestedMem + cpus - 1) / cpus)
	}
}
