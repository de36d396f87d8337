package report

import (
	"fmt"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// The margin on a suggestion covers the scheduler's own processes and the next run's variation.
	marginPercent = 20
	leastMargin   = 16 * size.MiB
	// A job runs badly with none of its code in memory, and the slab that its open files pin is in no need.
	// The room for those is at most codeRoom and a twentieth of the peak.
	codeRoom       = 24 * size.MiB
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
	bytes, err := size.Parse(string(text))
	*m = Mebibytes(bytes / size.MiB)
	return err
}

// Request is what a job had on a node, and what to ask for the next time.
type Request struct {
	// Requested is what Slurm allocated.
	Requested *int64 `json:"requested_bytes"`
	// PerCPU says that the job asked with --mem-per-cpu, which sbatch does not take together with --mem.
	PerCPU bool `json:"requested_per_cpu"`
	// SuggestedMem and SuggestedMemPerCPU are values for sbatch --mem and --mem-per-cpu.
	SuggestedMem       *Mebibytes `json:"suggested_mem"`
	SuggestedMemPerCPU *Mebibytes `json:"suggested_mem_per_cpu"`
}

// Basis names the figure that a suggestion rests on.
type Basis string

// The figures. The last two are for sites at which Slurm kills a job on them.
const (
	BasisNeed    Basis = "need"
	BasisEarlier Basis = "earlier_peak"
	BasisRSS     Basis = "rss_sum"
	BasisPSS     Basis = "pss_sum"
)

// Margin returns what a suggestion adds to a figure.
func Margin(bytes int64) int64 { return max(bytes/100*marginPercent, leastMargin) }

// mappedFiles returns the disk files that the largest sample had mapped.
func (r *Report) mappedFiles() int64 {
	if r.Breakdown == nil {
		return 0
	}
	return r.Breakdown.CleanFiles + r.Breakdown.DirtyFiles
}

// room returns what a suggestion adds for memory that the kernel counts as reclaimable.
func (r *Report) room() int64 {
	if r.Breakdown == nil {
		return 0
	}
	return min(r.mappedFiles()+r.Breakdown.Kernel, codeRoom+orZero(r.Bytes)/20)
}

// suggest sets a value for --mem that also covers the figure that the site enforces. It is never 0, which asks
// for the whole node.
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
		raise(BasisPSS, orZero(r.Bytes)+r.Foreign+r.Breakdown.LazyFree+r.mappedFiles()-r.room())
	}
	steps := (bytes + Margin(bytes) + r.room() + suggestionStep - 1) / suggestionStep
	r.SuggestedMem = new(Mebibytes(steps * suggestionStep / size.MiB))
}

func (r *Report) withhold() {
	r.SuggestedMem, r.SuggestedMemPerCPU = nil, nil
	for i := range r.Components {
		r.Components[i].SuggestedMem, r.Components[i].SuggestedMemPerCPU = nil, nil
	}
}

// FitTo puts the report on one node in the terms of its allocation, and of the figure that the site enforces.
func (r *Report) FitTo(allocation slurm.Allocation, enforced slurm.Figure) {
	r.PerCPU = allocation.PerCPU
	if allocation.Bytes > 0 {
		r.Requested = &allocation.Bytes
	}
	if r.SuggestedMem == nil {
		return
	}
	r.suggest(map[slurm.Figure]Basis{slurm.KillsOnRSS: BasisRSS, slurm.KillsOnPSS: BasisPSS}[enforced])
	if cpus := Mebibytes(allocation.CPUs); cpus > 0 {
		r.SuggestedMemPerCPU = new((*r.SuggestedMem + cpus - 1) / cpus)
	}
}
