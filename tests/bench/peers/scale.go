package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func printScaling(ours *library, rounds int, timingDuration time.Duration) error {
	printHeader("Ranks", "Start and end", "Memory per rank", "Barrier")
	for _, ranks := range []int{2, 8, 32, 128, 384} {
		r := &row{layout: layout{ranks, 1}, operation: operationNamed("Barrier")}
		var starts, memories, barriers []float64
		for range rounds {
			start, err := timeStartAndEnd(r, ours)
			if err != nil {
				return err
			}
			barrier, memory, err := barrierAndMemory(r, ours, timingDuration)
			if err != nil {
				return err
			}
			starts, memories, barriers = append(starts, start.step), append(memories, memory), append(barriers, barrier)
		}
		printRow(fmt.Sprint(ranks), duration(median(starts)), size.Format(int(median(memories))), duration(median(barriers)))
	}
	return nil
}

// barrierAndMemory returns the time of a barrier, and then what the job needs for each rank, its launcher included.
func barrierAndMemory(r *row, ours *library, timingDuration time.Duration) (ns, bytes float64, err error) {
	const minSteps = 30 // so that the closing barrier adds little
	j, err := startJob(ours, r.layout)
	if err != nil {
		return 0, 0, err
	}
	defer j.end()
	if err := j.prepare(r.operation.name, r); err != nil {
		return 0, 0, err
	}
	if err := j.calibrate(timingDuration); err != nil {
		return 0, 0, err
	}
	steps, took, err := j.timeFor(max(timingDuration, minSteps*j.step))
	if err != nil {
		return 0, 0, err
	}
	needs, err := j.ask("memory", commandTimeout)
	if err != nil {
		return 0, 0, err
	}
	return float64(took) / float64(steps), float64(slices.Max(needs)) / float64(r.ranks), nil
}
