package main

import (
	"bytes"
	"fmt"
	"html"
	"math"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	panelWidth, panelHeight = 440, 270
	plotWidth, plotHeight   = 335, 190
	plotLeft, plotTop       = 70, 40
)

// panel is one chart, with both axes logarithmic.
type panel struct {
	series, title string
	value         func(r *row, ns float64) float64
	label         func(value float64) string
}

func drawPlot(libraries []*library, rows []*row) []byte {
	latency := func(_ *row, ns float64) float64 { return ns }
	bandwidth := func(r *row, ns float64) float64 { return float64(r.bytes) / ns }
	rate := func(value float64) string { return fmt.Sprintf("%.3g GB/s", value) }
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n",
		2*panelWidth, 2*panelHeight+30)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	for i, p := range []panel{
		{"shm ping-pong", "Shared memory: one-way latency", latency, duration},
		{"shm stream", "Shared memory: stream bandwidth", bandwidth, rate},
		{"TCP ping-pong", "TCP on loopback: one-way latency", latency, duration},
		{"TCP stream", "TCP on loopback: stream bandwidth", bandwidth, rate},
	} {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n", i%2*panelWidth+plotLeft, i/2*panelHeight+plotTop)
		p.draw(&svg, libraries, rows)
		fmt.Fprintln(&svg, "</g>")
	}
	for i, l := range libraries {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" fill="%s" font-size="14" font-weight="bold">━ %s</text>`+"\n",
			plotLeft+i*200, 2*panelHeight+15, color(i), html.EscapeString(l.name))
	}
	fmt.Fprintln(&svg, "</svg>")
	return svg.Bytes()
}

func color(library int) string {
	return []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7"}[library%4]
}

func (p panel) draw(svg *bytes.Buffer, libraries []*library, all []*row) {
	var rows []*row
	low, high := math.Inf(1), math.Inf(-1) // in decades
	for _, r := range all {
		if r.series != p.series {
			continue
		}
		rows = append(rows, r)
		for _, times := range r.times {
			decade := math.Log10(p.value(r, median(times)))
			low, high = min(low, math.Floor(decade)), max(high, math.Floor(decade)+1)
		}
	}
	if len(rows) < 2 {
		return
	}
	first, last := math.Log(float64(rows[0].bytes)), math.Log(float64(rows[len(rows)-1].bytes))
	x := func(r *row) float64 { return plotWidth * (math.Log(float64(r.bytes)) - first) / (last - first) }
	y := func(value float64) float64 { return plotHeight * (high - math.Log10(value)) / (high - low) }
	fmt.Fprintf(svg, `<text y="-14" font-weight="bold">%s</text>`+"\n", p.title)
	for decade := low; decade <= high; decade++ {
		value := math.Pow(10, decade)
		fmt.Fprintf(svg, `<path d="M0 %.1[1]fh%[2]d" stroke="#ddd"/><text x="-6" y="%.1[1]f" dy="4" text-anchor="end">%[3]s</text>`+"\n",
			y(value), plotWidth, p.label(value))
	}
	for _, r := range rows {
		fmt.Fprintf(svg, `<text x="%.1f" y="%d" text-anchor="middle">%s</text>`+"\n", x(r), plotHeight+18, size.Format(r.bytes))
	}
	for i, l := range libraries {
		points := ""
		for _, r := range rows {
			if len(r.times[l]) > 0 {
				points += fmt.Sprintf("%.1f,%.1f ", x(r), y(p.value(r, median(r.times[l]))))
			}
		}
		fmt.Fprintf(svg, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2.5"/>`+"\n", points, color(i))
	}
}
