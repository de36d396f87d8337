package main

import (
	"fmt"
	"hash/crc32"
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

// exampleTimer returns the timer of an example, which prints its result and then its time.
func exampleTimer(name string, arguments []string) func(*row, *library) (timing, error) {
	return func(r *row, l *library) (timing, error) {
		out, _, err := l.execute(r.layout, append([]string{l.examples[name]}, arguments...)...)
		if err != nil {
			return timing{}, err
		}
		match := regexp.MustCompile(`: (.+) in (\d+\.\d+) s`).FindStringSubmatch(out)
		if match == nil {
			return timing{}, fmt.Errorf("%s printed %q", name, out)
		}
		seconds, _ := strconv.ParseFloat(match[2], 64) // the pattern admits only numbers
		return timing{seconds * 1e9, uint64(crc32.ChecksumIEEE([]byte(match[1])))}, nil
	}
}
