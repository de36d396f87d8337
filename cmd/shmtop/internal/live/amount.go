package live

import (
	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// amount is a size that may be unknown or only a lower bound.
type amount struct {
	bytes *int64 // nil if unknown
	exact bool   // false for a lower bound
}

func (a amount) String() string { return show.Figure(a.bytes, a.exact) }

// sortKey orders an unknown amount below every known one.
func (a amount) sortKey() float64 {
	if a.bytes == nil {
		return -1
	}
	return float64(*a.bytes)
}

func total(job *accounting.Job) amount { return amount{job.Total, job.Exact} }

func rssSum(job *accounting.Job) amount { return amount{job.RSSSum, job.Complete} }

func saving(job *accounting.Job) amount { return amount{show.Saved(*job), job.Complete} }

// need returns the figure that counts against the limit. If some processes could not be read, the cgroup's
// unreclaimable charge is used instead.
func need(job *accounting.Job) amount {
	if (job.Need == nil || !job.Complete) && job.Cgroup != nil && job.Cgroup.Unreclaimable != nil {
		return amount{job.Cgroup.Unreclaimable, true}
	}
	return amount{job.Need, job.Exact}
}

// limit returns the limit of the job's cgroup, or nil if there is none.
func limit(job *accounting.Job) *int64 { return show.CgroupOf(*job).Limit }

func charged(job *accounting.Job) amount { return amount{show.CgroupOf(*job).Charged, true} }

// fullness is need as a fraction of the job's limit, or else of the node's memory. It is negative if unknown.
func fullness(job *accounting.Job, nodeMemory int64) float64 {
	room := nodeMemory
	if bytes := limit(job); bytes != nil {
		room = *bytes
	}
	if room <= 0 {
		return -1
	}
	return need(job).sortKey() / float64(room)
}

// sum adds up an amount over jobs. If the amount is unknown for any job, the sum is a lower bound.
func sum(jobs []accounting.Job, of func(*accounting.Job) amount) amount {
	var bytes int64
	all := amount{exact: true}
	for i := range jobs {
		part := of(&jobs[i])
		all.exact = all.exact && part.exact && part.bytes != nil
		if part.bytes != nil {
			bytes += *part.bytes
			all.bytes = &bytes
		}
	}
	return all
}
