package agent

import "testing"

func TestThreadsPerRank(t *testing.T) {
	for _, c := range []struct{ cpus, ranks, want int }{{64, 1, 64}, {64, 8, 8}, {10, 4, 3}, {4, 4, 2}, {2, 100, 2}} {
		if got := threadsPerRank(c.cpus, c.ranks); got != c.want {
			t.Errorf("%d ranks on %d CPUs get %d threads each, want %d", c.ranks, c.cpus, got, c.want)
		}
	}
}
