package messages

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestASubarrayIsNeverCopiedWhole(t *testing.T) {
	t.Parallel()
	const rows, budget = 2048, size.MiB // a matrix of 16 MiB
	for _, links := range []workload.Links{workload.Shm, workload.TCP} {
		job := withBudget(workload.Job{Links: links, Ranks: 2}, budget)
		checkPeak(t, job, workload.Subarrays.Run(t, job, rows), budget)
	}
}
