package peak

import (
	"slices"
	"time"
)

// timelineWidth is the most points that a timeline has. It must be even.
const timelineWidth = 48

const shortestStep = 2 * time.Millisecond

// Timeline is the largest need that was seen in each of some equal steps of time, from the command's start.
// A step without a reading repeats the one before it.
type Timeline struct {
	StepSeconds float64 `json:"step_seconds"`
	Need        []int64 `json:"need_bytes"`

	latest int64
}

// add takes a reading. When the run outgrows the timeline, neighbouring steps are merged.
func (t *Timeline) add(age time.Duration, need int64) {
	t.StepSeconds = max(t.StepSeconds, shortestStep.Seconds())
	for age.Seconds() >= t.StepSeconds*timelineWidth {
		var merged []int64
		for pair := range slices.Chunk(t.Need, 2) {
			merged = append(merged, slices.Max(pair))
		}
		t.Need, t.StepSeconds = merged, 2*t.StepSeconds
	}
	step := min(int(age.Seconds()/t.StepSeconds), timelineWidth-1)
	for len(t.Need) < step {
		t.Need = append(t.Need, t.latest)
	}
	if len(t.Need) == step {
		t.Need = append(t.Need, 0)
	}
	t.Need[step] = max(t.Need[step], need)
	if step == len(t.Need)-1 { // a sample comes after the polls that were taken beside it
		t.latest = need
	}
}

// Bars draws the timeline, from zero to its largest point.
func (t *Timeline) Bars() string {
	levels := []rune("▁▂▃▄▅▆▇█")
	top := max(slices.Max(t.Need), 1)
	bars := make([]rune, len(t.Need))
	for i, need := range t.Need {
		bars[i] = levels[(need*int64(len(levels)-1)+top/2)/top]
	}
	return string(bars)
}
