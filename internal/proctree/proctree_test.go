package proctree

import (
	"slices"
	"testing"
)

func TestWalk(t *testing.T) {
	// 2, 3 and 5 form a cycle, and 8 is unrelated. The visitor rejects 6.
	parents := map[int]int{2: 5, 3: 2, 4: 2, 5: 3, 6: 4, 7: 6, 8: 1}
	ids := func(pid int) (int, int) { return pid, parents[pid] }
	var got [][2]int
	Walk([]int{8, 7, 6, 5, 3, 4, 2}, []int{2}, ids, func(parent, child int) bool {
		got = append(got, [2]int{parent, child})
		return child != 6 && len(got) < 20
	})
	if want := [][2]int{{2, 3}, {2, 4}, {3, 5}, {4, 6}, {5, 2}}; !slices.Equal(got, want) {
		t.Errorf("visited %v, want %v", got, want)
	}
}
