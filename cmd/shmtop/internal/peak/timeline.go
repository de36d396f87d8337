package peak

import (
	"slices"
	"time"
)

// timelineWidth is the maximum number of points in a timeline. It must be even, because points are merged in pairs.
const timelineWidth = 48

const minStep = 2 * time.Millisecond

// Timeline holds the largest need in each of a series of equal time steps, from the command's start. A step without a
// reading repeats the previous reading.
type Timeline struct {
	StepSeconds float64 `json:"step_seconds"`
	Need        []int64 `json:"need_bytes"`

	latest int64
}

// add takes a reading. When the run outgrows the timeline, adjacent steps are merged and the step doubles.
func (t *Timeline) add(age time.Duration, need int64) {
	t.StepSeconds = max(t.StepSeconds, minStep.Seconds())
	for age.Seconds() >= t.StepSeconds*timelineWidth {
		var merged []int64
		for pair := range slices.Chunk(t.Need, 2) {
			merged = append(merged, slices.Max(pair))
		}
		t.Need = merged
		t.StepSeconds *= 2
	}
	step := min(int(age.Seconds()/t.StepSeconds), timelineWidth-1)
	for len(t.Need) < step {
		t.Need = append(t.Need, t.latest)
	}
	if len(t.Need) == step {
		t.Need = append(t.Need, 0)
	}
	t.Need[step] = max(t.Need[step], need)
	// A slow sample arrives after polls that are newer than it, and must not replace them as the latest reading.
	if step == len(t.Need)-1 {
		t.latest = need
	}
}

// then returns the timeline of a run that went on with a later timeline at the given age. If idle is set, the run needed
// nothing between the two.
func (t Timeline) then(later Timeline, age time.Duration, idle bool) Timeline {
	t.Need = slices.Clone(t.Need)
	t.latest = 0
	if !idle && len(t.Need) > 0 {
		t.latest = t.Need[len(t.Need)-1]
	}
	for i, need := range later.Need {
		t.add(age+time.Duration(float64(i)*later.StepSeconds*float64(time.Second)), need)
	}
	return t
}

// Bars draws the timeline as a sparkline, scaled from zero to its largest point.
func (t *Timeline) Bars() string {
	if len(t.Need) == 0 {
		return ""
	}
	levels := []rune("▁▂▃▄▅▆▇█")
	top := max(slices.Max(t.Need), 1)
	bars := make([]rune, len(t.Need))
	for i, need := range t.Need {
		bars[i] = levels[(need*int64(len(levels)-1)+top/2)/top]
	}
	return string(bars)
}
