package main

import (
	"fmt"
	"hash/crc64"
	"math"
	"math/rand/v2"
	"runtime"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// layout is the shape of a job. Consecutive ranks share a node, and nodes talk by TCP on loopback.
type layout struct{ ranks, nodes int }

func (l layout) oversubscribed() bool { return l.ranks > runtime.NumCPU() }

// goal is a pair of targets for the ratios of a group of rows.
type goal struct {
	name        string
	mean, worst float64
}

var (
	sharedMemoryGoal   = &goal{"Shared memory, a core for each rank", 0.6, 1}
	oversubscribedGoal = &goal{"Shared memory, more ranks than cores", 0.6, 1.1}
	tcpGoal            = &goal{"TCP, RMA included", 0.9, 1.1}
	allocGoal          = &goal{"64 KiB and more, between buffers from comm.Alloc", 0.5, 0.8}
	heatGoal           = &goal{"The heat example", 0.9, 1}
	solverGoal         = &goal{"The cg example", 1, 1}
	goals              = []*goal{sharedMemoryGoal, oversubscribedGoal, tcpGoal, allocGoal, haloGoal, heatGoal, solverGoal}
)

// row is a line of the table.
type row struct {
	setting string
	layout
	operation operation
	bytes     int  // of one message, or of one rank's part in a collective
	alloc     bool // the buffers come from comm.Alloc or MPI_Alloc_mem

	goal   *goal   // nil for a fixed row
	target float64 // for our time divided by the faster peer's
	label  string
	series string // the line of the plot that the row is a point on, if any
	floor  string // the operation of ours/floor.go that bounds the row, if any

	times    map[*library][]float64 // in nanoseconds, by round
	excluded map[*library]error     // why a library has no times
}

// setting is a layout in which every operation runs at random sizes.
type setting struct {
	kind string
	layout
	sizes int // how many are drawn for each operation
}

var settings = []setting{
	{"shm", layout{2, 1}, 4}, {"shm", layout{3, 1}, 2}, {"shm", layout{6, 1}, 3}, {"shm", layout{16, 1}, 2},
	{"tcp", layout{2, 2}, 4}, {"tcp", layout{3, 3}, 1}, {"tcp", layout{6, 6}, 1}, {"tcp", layout{16, 16}, 1},
	{"nodes", layout{6, 2}, 2}, {"nodes", layout{16, 4}, 1},
	{"alloc", layout{2, 1}, 2}, {"alloc", layout{6, 1}, 1},
}

const minAllocBytes = 64 * size.KiB

func (s setting) name() string { return fmt.Sprintf("%s-%d", s.kind, s.ranks) }

func (s setting) goal(o operation) *goal {
	switch {
	case o.family == halo:
		return haloGoal
	case s.kind == "alloc":
		return allocGoal
	case s.nodes > 1:
		return tcpGoal
	case s.oversubscribed():
		return oversubscribedGoal
	}
	return sharedMemoryGoal
}

func (s setting) includes(o operation) bool {
	if s.kind == "alloc" {
		return o.element != sizeless && o.traffic == betweenNodes && o.family != oneSided && o.name != "RecvNew"
	}
	return o.traffic != withinNode || s.kind == "nodes"
}

// sizeChoice says which sizes the rows of the settings get.
type sizeChoice struct {
	seed  uint64
	count int   // replaces the settings' own, if positive
	given []int // replace the random sizes, if there are any
}

// sizes returns the sizes of an operation in a setting. They do not depend on which other rows run.
func (c sizeChoice) sizes(s setting, o operation) []int {
	if o.element == sizeless {
		return []int{0}
	}
	if len(c.given) > 0 {
		return c.given
	}
	low, count := 1, s.sizes
	if s.kind == "alloc" {
		low = minAllocBytes
	}
	if o.family == halo {
		low = minHaloBytes
	}
	if c.count > 0 {
		count = c.count
	}
	stream := crc64.Checksum([]byte(s.name()+o.name), crc64.MakeTable(crc64.ISO))
	return stratified(rand.New(rand.NewPCG(c.seed, stream)), count, low, maxBuffer/o.messagesPerBuffer(s.ranks))
}

// stratified cuts the range from low to high into count parts of equal ratio, and draws log-uniformly from each.
func stratified(random *rand.Rand, count, low, high int) []int {
	sizes := make([]int, count)
	for i := range sizes {
		position := (float64(i) + random.Float64()) / float64(count)
		sizes[i] = int(float64(low) * math.Pow(float64(high)/float64(low), position))
	}
	return sizes
}

// row returns the row of an operation at about a size.
func (s setting) row(o operation, bytes int) *row {
	r := &row{setting: s.name(), layout: s.layout, operation: o, alloc: s.kind == "alloc", goal: s.goal(o)}
	r.target, r.label = r.goal.worst, s.name()+" "+o.name
	if o.element != sizeless {
		r.bytes = max(bytes/int(o.element), 1) * int(o.element)
		r.label += ", " + size.Format(r.bytes)
	}
	return r
}

func wideRows(choice sizeChoice) []*row {
	var rows []*row
	for _, s := range settings {
		for _, o := range operations {
			if !s.includes(o) {
				continue
			}
			for _, bytes := range choice.sizes(s, o) {
				rows = append(rows, s.row(o, bytes))
			}
		}
	}
	return rows
}

// exampleRows returns the rows that run a program of examples, and its namesake in c.
func exampleRows() []*row {
	var rows []*row
	add := func(g *goal, fewSteps bool, name string, arguments ...string) {
		for _, ranks := range []int{2, 8} {
			rows = append(rows, &row{
				setting: name, layout: layout{ranks, 1}, operation: operation{name: name, fewSteps: fewSteps, wholeJob: exampleTimer(name, arguments)},
				goal: g, target: g.worst, label: fmt.Sprintf("%s, %d ranks", name, ranks),
			})
		}
	}
	add(heatGoal, true, "heat", "-size", "512", "-steps", "2000")
	add(solverGoal, false, "cg", "-size", "64")
	return rows
}

// fixedRows returns the rows that have the same size in every run, and a target each.
func fixedRows() []*row {
	var rows []*row
	add := func(label string, l layout, o operation, bytes int, target float64, floor string) {
		rows = append(rows, &row{setting: "fixed", label: label, layout: l, operation: o, bytes: bytes, target: target, floor: floor})
	}
	sizes := []int{8, size.KiB, 8 * size.KiB, 64 * size.KiB, 512 * size.KiB, 4 * size.MiB}
	addSeries := func(series string, l layout, name string, targets []float64, floors ...string) {
		for i, target := range targets {
			add(series+", "+size.Format(sizes[i]), l, operationNamed(name), sizes[i], target, floors[min(i, len(floors)-1)])
			rows[len(rows)-1].series = series
		}
	}
	shm, tcp, eight := layout{2, 1}, layout{2, 2}, layout{8, 1}
	addSeries("shm ping-pong", shm, "PingPong", []float64{0.9, 0.9, 0.7, 0.7, 0.9, 0.9}, "FlagPingPong", "", "CopyPingPong")
	addSeries("shm stream", shm, "Stream", []float64{0.9, 0.9, 0.7, 0.7, 0.9}, "", "", "CopyStream")
	add("Barrier", shm, operationNamed("Barrier"), 0, 1, "FlagExchange")
	add("Fence", shm, operationNamed("Fence"), 0, 1, "FlagExchange")
	add("Allreduce, 8 B", shm, operationNamed("Allreduce"), 8, 1, "FlagExchange")
	add("Allreduce, 8 MiB", shm, operationNamed("Allreduce"), 8*size.MiB, 0.7, "")
	add("Put and flush", shm, operationNamed("PutFlush"), 8, 0.8, "AtomicStore")
	add("Fetch-and-add", shm, operationNamed("FetchAdd"), 0, 0.8, "AtomicAdd")
	add("Accumulate, 1 MiB", shm, operationNamed("Accumulate"), size.MiB, 1, "AddLoop")
	sharedArray := operation{name: "SharedArray", traffic: noPayload}
	firstCycle := operation{name: "SharedArray", wholeJob: timeFirstStep}
	add("700 MiB shared array, first cycle", shm, firstCycle, 0, 0.5, "")
	add("700 MiB shared array, on memory just used", shm, sharedArray, 0, 0.5, "")
	addSeries("TCP ping-pong", tcp, "PingPong", []float64{1, 1, 1, 1, 1, 1}, "SocketPingPong")
	addSeries("TCP stream", tcp, "Stream", []float64{0.2, 0.2, 1, 1, 1}, "SocketStream")
	add("TCP halo exchange, 256 x 256 cells", tcp, operationNamed("Halo2D"), 512*size.KiB, haloGoal.worst, "SocketExchange")
	add("Barrier, 8 ranks", eight, operationNamed("Barrier"), 0, 0.5, "CounterBarrier")
	add("Allreduce, 8 B, 8 ranks", eight, operationNamed("Allreduce"), 8, 0.5, "CounterBarrier")
	const floodWorkers, floodMessages = 16, 20000
	flood := operation{name: "Flood", perStep: floodWorkers * floodMessages, wholeJob: timeFirstStep}
	add("Flood, per message", layout{floodWorkers + 1, 1}, flood, 2*size.KiB, 0.2, "")
	add("Start and end 16 ranks", layout{16, 1}, operation{name: "Start", fewSteps: true, wholeJob: timeStartAndEnd}, 0, 0.15, "")
	return rows
}

// floorRows returns samples of the kinds of operation in which the wide rows are slow, each beside its floor.
func floorRows() []*row {
	var rows []*row
	add := func(s setting, name string, bytes int, floor string) {
		r := s.row(operationNamed(name), bytes)
		r.setting, r.goal, r.floor = "floors", nil, floor
		rows = append(rows, r)
	}
	const long = 256 * size.KiB
	shm, six, tcp := setting{"shm", layout{2, 1}, 1}, setting{"shm", layout{6, 1}, 1}, setting{"tcp", layout{2, 2}, 1}
	add(shm, "PutFlush", long, "FencedCopy")
	add(shm, "RecvNew", long, "ClonePingPong")
	add(shm, "ReduceFunc", long, "CallLoop")
	add(shm, "Sendrecv", 8, "FlagExchange")
	add(shm, "Exchange", 8, "FlagExchange")
	add(shm, "Accumulate", 256, "AddLoop")
	add(shm, "BlockPutFlush", 64, "FencedCopy")
	add(shm, "CreatedPutFlush", 8, "FlagExchange")
	add(six, "AllPairs", 8, "CounterBarrier")
	add(six, "LockContended", 8, "CounterBarrier")
	add(tcp, "Ssend", 8, "SocketPingPong")
	add(tcp, "LockAllPut", 8, "SocketPingPong")
	add(tcp, "WinAllocateShared", 4*size.KiB, "Remap")
	return rows
}
