package main

import (
	"slices"
	"testing"
)

func TestTheRatioIsAgainstTheFasterPeerRoundByRound(t *testing.T) {
	ours, slow, fast, absent := new(library), new(library), new(library), new(library)
	r := &row{target: 0.4, times: map[*library][]float64{ours: {1, 3, 90}, slow: {10, 30, 30}, fast: {2, 6, 9}}}
	libraries := []*library{ours, absent, slow, fast, absent}
	if got := r.ratio(libraries); got != 0.5 {
		t.Errorf("the ratio is %v", got)
	}
	c := &comparison{libraries: libraries}
	if missed := c.printRows([]*row{r, {target: 1, times: map[*library][]float64{ours: {1}}}}, libraries); missed != 2 {
		t.Errorf("%d rows miss, of one that is too slow and one without a peer", missed)
	}
}

func TestTheSummaryIsOverTheRowsThatHaveARatio(t *testing.T) {
	ours, peer := new(library), new(library)
	against := func(label string, theirs ...float64) *row {
		return &row{label: label, times: map[*library][]float64{ours: {4}, peer: theirs}}
	}
	c := &comparison{libraries: []*library{ours, peer}}
	got := c.summarize([]*row{against("fast", 32), against("slow", 2), against("alone")}).cells("all")
	if want := []string{"all", "1 of 2", "0.50", "2.00 (slow)"}; !slices.Equal(got, want) {
		t.Errorf("the summary is %q, want %q", got, want)
	}
}
