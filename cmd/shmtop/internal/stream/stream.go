// Package stream prints one sample or a series of them, in any of shmtop's formats.
package stream

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/metrics"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// Formats names the values of [Options.Format].
const Formats = "table, json, jsonl, csv or prometheus"

// Options says what to print, and where.
type Options struct {
	Format string
	Layout show.Layout
	// Count is the number of samples to print, or 0 for no limit.
	Count int
	// Out receives the samples, and Notes receives messages that are not part of the format.
	Out, Notes io.Writer
}

// Print prints samples until it has printed o.Count of them, the selected job ends or ctx is done.
func Print(ctx context.Context, s *sampler.Sampler, o Options) error {
	write, err := o.writer(s.Interval)
	if err != nil {
		return err
	}
	if o.Count == 1 {
		reading := s.Read()
		if reading.Err != nil {
			return reading.Err
		}
		return write(reading)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	printed, warned := 0, false
	for reading := range s.Run(ctx) {
		if printed > 0 && reading.JobGone() {
			fmt.Fprintln(o.Notes, "shmtop: the job has ended")
			return nil
		}
		if reading.Err != nil {
			return reading.Err
		}
		if err := write(reading); err != nil {
			return err
		}
		printed++
		if printed == o.Count {
			return nil
		}
		if reading.Interval > s.Interval && !warned {
			warned = true
			fmt.Fprintln(o.Notes, "shmtop: sampling less often, to spare the node; --cgroup-only costs less")
		}
	}
	return nil
}

// writer returns the function that prints one reading in o.Format. asked is the interval that the user chose.
func (o Options) writer(asked time.Duration) (func(sampler.Reading) error, error) {
	ofReport := func(write func(io.Writer, *accounting.Report) error) func(sampler.Reading) error {
		return func(r sampler.Reading) error { return write(o.Out, r.Report) }
	}
	switch strings.ToLower(o.Format) {
	case "table":
		if o.Count == 1 {
			return ofReport(o.Layout.Table), nil
		}
		return func(r sampler.Reading) error {
			fmt.Fprintln(o.Out, heading(r, asked))
			defer fmt.Fprintln(o.Out)
			return o.Layout.Table(o.Out, r.Report)
		}, nil
	case "json":
		return ofReport(show.JSON), nil
	case "jsonl":
		return ofReport(show.JSONLine), nil
	case "csv":
		return ofReport(new(show.CSV).Write), nil
	case "prometheus":
		return func(r sampler.Reading) error { return metrics.Write(o.Out, r) }, nil
	}
	return nil, fmt.Errorf("%q is no format: use %s", o.Format, Formats)
}

// heading returns the line that separates the tables of a series.
func heading(r sampler.Reading, asked time.Duration) string {
	text := r.Report.Time.Format(time.DateTime)
	if r.Interval > asked {
		text += fmt.Sprintf("  sample age %.2f s; slowed to one every %.2f s",
			time.Since(r.Report.Time).Seconds(), r.Interval.Seconds())
	}
	return text
}
