package main

import (
	"fmt"
	"regexp"
	"strconv"
)

// timeFirstStep times one step in a new job, with no warm-up.
func timeFirstStep(r *row, l *library) (timing, error) {
	j, err := startJob(l, r.layout)
	if err != nil {
		return timing{}, err
	}
	defer j.end()
	if err := j.prepare(r.operation.name, r); err != nil {
		return timing{}, err
	}
	took, err := j.time(0, 1, jobTimeout)
	return timing{step: float64(took)}, err
}

func timeStartAndEnd(r *row, l *library) (timing, error) {
	_, took, err := l.execute(r.layout, l.workloads)
	return timing{step: float64(took)}, err
}

func timeHeat(r *row, l *library) (timing, error) {
	out, _, err := l.execute(r.layout, append([]string{l.heat}, l.heatArguments("512", "2000")...)...)
	if err != nil {
		return timing{}, err
	}
	match := regexp.MustCompile(`checksum ([0-9a-f]{16}) in (\d+\.\d+) s`).FindStringSubmatch(out)
	if match == nil {
		return timing{}, fmt.Errorf("heat printed %q", out)
	}
	checksum, _ := strconv.ParseUint(match[1], 16, 64) // the pattern admits only numbers
	seconds, _ := strconv.ParseFloat(match[2], 64)
	return timing{seconds * 1e9, checksum}, nil
}
