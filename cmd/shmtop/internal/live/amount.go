package live

import (
	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// amount is a size, with how well it is known.
type amount struct {
	bytes *int64 // nil if unknown
	exact bool   // false for a lower bound
}

func (a amount) String() string { return show.Figure(a.bytes, a.exact) }

// rank puts an unknown amount below every known one.
func (a amount) rank() float64 {
	if a.bytes == nil {
		return -1
	}
	return float64(*a.bytes)
}

func total(job *accounting.Job) amount { return amount{job.Total, job.Exact} }

func rssSum(job *accounting.Job) amount { return amount{job.RSSSum, job.Complete} }

func saving(job *accounting.Job) amount { return amount{show.Saved(*job), job.Complete} }

// need is what counts against the limit. The kernel's figure stands in where processes could not be read.
func need(job *accounting.Job) amount {
	if (job.Need == nil || !job.Complete) && job.Cgroup != nil && job.Cgroup.Unreclaimable != nil {
		return amount{job.Cgroup.Unreclaimable, true}
	}
	return amount{job.Need, job.Exact}
}

// limit is nil for a job that has none.
func limit(job *accounting.Job) *int64 {
	if job.Cgroup == nil {
		return nil
	}
	return job.Cgroup.Limit
}

// fullness is need as a fraction of the job's limit, or else of the node's memory. It is negative if unknown.
func fullness(job *accounting.Job, nodeMemory int64) float64 {
	room := nodeMemory
	if bytes := limit(job); bytes != nil {
		room = *bytes
	}
	if room <= 0 {
		return -1
	}
	return need(job).rank() / float64(room)
}

// sum adds up an amount over jobs. One that is unknown makes the sum a lower bound.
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

func charged(job *accounting.Job) amount {
	if job.Cgroup == nil {
		return amount{}
	}
	return amount{job.Cgroup.Charged, true}
}
