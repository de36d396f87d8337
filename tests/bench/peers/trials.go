package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"regexp"
	"strconv"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// trial is one job, which gives the figures of several rows.
type trial struct {
	name  string
	ranks int
	tcp   bool
	rows  []*row
	// measure runs the job once, and returns nanoseconds by benchmark name.
	measure func(t *trial, l *library) (map[string]float64, error)
	floor   string // the workload of bare loops that bounds these rows, if there is one
}

// row is a line of the table.
type row struct {
	label, benchmark string
	series           string  // the line of the plot that it is a point on, if any
	bytes            int     // the message size, which is the point's x coordinate
	target           float64 // for our time divided by the faster peer's; 0 for none
	times            map[*library][]float64
	floors           []float64
}

func named(label, benchmark string, bytes int, target float64) *row {
	return &row{label: label, benchmark: fmt.Sprintf("%s/bytes=%d", benchmark, bytes), target: target}
}

func bySize(series, benchmark string, targets ...float64) []*row {
	var rows []*row
	for i, bytes := range []int{8, size.KiB, 8 * size.KiB, 64 * size.KiB, 512 * size.KiB, 4 * size.MiB}[:len(targets)] {
		r := named(series+", "+size.Format(bytes), benchmark, bytes, targets[i])
		r.series, r.bytes = series, bytes
		rows = append(rows, r)
	}
	return rows
}

func trials() []trial {
	return []trial{
		{"shm ping-pong", 2, false, bySize("shm ping-pong", "PingPong", 0.9, 0.9, 0.7, 0.7, 0.9, 0.9), workloads("ping-pong"), "shm-floor"},
		{"shm stream", 2, false, bySize("shm stream", "Stream", 0.9, 0.9, 0.7, 0.7, 0.9), workloads("stream"), "shm-floor"},
		{"TCP ping-pong", 2, true, bySize("TCP ping-pong", "PingPong", 1, 1, 1, 1, 1, 1), workloads("ping-pong"), "tcp-floor"},
		{"TCP stream", 2, true, bySize("TCP stream", "Stream", 0.2, 0.2, 1, 1, 1), workloads("stream"), "tcp-floor"},
		{"collectives and one-sided", 2, false, []*row{
			named("Barrier", "Barrier", 0, 1), named("Fence", "Fence", 0, 1), named("Allreduce, 8 B", "Allreduce", 8, 1),
			named("Allreduce, 8 MiB", "Allreduce", 8*size.MiB, 0.7), named("Put and flush", "PutFlush", 8, 0.8),
			named("Fetch-and-add", "FetchAdd", 8, 0.8), named("Accumulate, 1 MiB", "Accumulate", size.MiB, 1),
		}, workloads("small-collectives", "large-allreduce", "one-sided"), "shm-floor"},
		{"oversubscribed", 8, false, []*row{
			named("Barrier, 8 ranks", "Barrier", 0, 0.5), named("Allreduce, 8 B, 8 ranks", "Allreduce", 8, 0.5),
		}, workloads("small-collectives"), "oversubscribed-floor"},
		{"shared array", 2, false, []*row{
			{label: "700 MiB shared array, first cycle", benchmark: "SharedArray/first", target: 0.5},
			{label: "700 MiB shared array, on memory just used", benchmark: "SharedArray/again", target: 0.5},
		}, workloads("shared-array"), ""},
		{"flood", 17, false, []*row{{label: "Flood, per message", benchmark: "Flood", target: 0.2}}, workloads("flood=20000"), ""},
		{"start", 16, false, []*row{{label: "Start and end 16 ranks", target: 0.15}}, startAndEnd, ""},
		{"heat on 2", 2, false, []*row{{label: "heat, 2 ranks"}}, heat(), ""},
		{"heat on 8", 8, false, []*row{{label: "heat, 8 ranks"}}, heat(), ""},
	}
}

func workloads(names ...string) func(*trial, *library) (map[string]float64, error) {
	return func(t *trial, l *library) (map[string]float64, error) {
		out, _, err := l.execute(t.ranks, t.tcp, append([]string{l.workloads}, names...)...)
		return figures(out), err
	}
}

func startAndEnd(t *trial, l *library) (map[string]float64, error) {
	_, took, err := l.execute(t.ranks, t.tcp, l.workloads)
	return map[string]float64{"": float64(took)}, err
}

// heat returns a function that times the heat example, and checks that every library computes the same checksum.
func heat() func(*trial, *library) (map[string]float64, error) {
	checksum := ""
	return func(t *trial, l *library) (map[string]float64, error) {
		out, _, err := l.execute(t.ranks, t.tcp, append([]string{l.heat}, l.heatArguments("512", "2000")...)...)
		if err != nil {
			return nil, err
		}
		match := regexp.MustCompile(`checksum (\w+) in ([\d.]+) s`).FindStringSubmatch(out)
		if match == nil || checksum != "" && match[1] != checksum {
			return nil, fmt.Errorf("heat printed %q, and the checksum before was %q", out, checksum)
		}
		checksum = match[1]
		seconds, err := strconv.ParseFloat(match[2], 64)
		return map[string]float64{"": seconds * 1e9}, err
	}
}

// run measures every library for the given number of rounds, and starts each round with a different library. An MPI library
// that does not finish in time is left out of the later rounds.
func (t *trial) run(libraries []*library, rounds int) error {
	tooSlow := map[*library]bool{}
	for round := range rounds {
		for i := range libraries {
			l := libraries[(round+i)%len(libraries)]
			if tooSlow[l] {
				continue
			}
			found, err := t.measure(t, l)
			tooSlow[l] = errors.Is(err, context.DeadlineExceeded) && l != libraries[0]
			if tooSlow[l] {
				log.Printf("%s does not finish in %v", l.name, runTimeout)
			} else if err = errors.Join(err, t.record(l, found)); err != nil {
				return fmt.Errorf("%s: %w", l.name, err)
			}
		}
		if t.floor != "" && round%2 == 0 {
			found, err := workloads(t.floor)(&trial{ranks: t.ranks}, libraries[0])
			if err != nil {
				return err
			}
			for _, r := range t.rows {
				if floor, ok := found[r.benchmark]; ok {
					r.floors = append(r.floors, floor)
				}
			}
		}
	}
	return nil
}

func (t *trial) record(l *library, found map[string]float64) error {
	for _, r := range t.rows {
		figure, ok := found[r.benchmark]
		if !ok {
			return fmt.Errorf("no figure for %s", r.label)
		}
		if r.times == nil {
			r.times = map[*library][]float64{}
		}
		r.times[l] = append(r.times[l], figure)
	}
	return nil
}
