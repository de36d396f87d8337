package main

import (
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"sync"
	"time"
)

// The reasons for which a library has no figure in a row.
var (
	errTimeout        = errors.New("timed out")
	errTimedOutBefore = errors.New("timed out before")
	errCrashed        = errors.New("failed")
	errNoStart        = errors.New("does not start")
	errHopeless       = errors.New("too slow")
	errWrongLink      = errors.New("wrong link")
	errWrongData      = errors.New("**data differs**")
)

// comparison measures rows. It keeps a job of each library running for as long as the layout stays the same.
type comparison struct {
	libraries []*library // onecopy first
	floor     *library
	rounds    int
	duration  time.Duration // of one timing

	layout  layout
	jobs    map[*library]*job
	leftOut map[*library]error // of all rows in this layout
	hangs   map[hang]bool
}

// hang is an operation in which a peer has timed out. MPICH 5.0 does so in a receive from any source among three or more nodes.
// The peer does not try the operation again on that link.
type hang struct {
	peer      *library
	operation string
	overTCP   bool
}

// timing is the result of one library's turn at a row.
type timing struct {
	step     float64 // in nanoseconds
	checksum uint64
}

func (c *comparison) run(rows []*row) {
	defer c.endJobs()
	probed := ""
	for _, r := range rows {
		if r.layout != c.layout {
			log.Printf("%s: %d ranks on %d nodes ...", r.setting, r.ranks, r.nodes)
			c.endJobs()
			c.layout, probed = r.layout, ""
		}
		if probe := r.operation.probe(); probe != probed && r.oversubscribed() && !r.operation.fewSteps {
			c.findHopeless(probe)
			probed = probe
		}
		c.measure(r)
	}
}

func (c *comparison) endJobs() {
	for _, j := range c.jobs {
		j.end()
	}
	c.jobs, c.leftOut = map[*library]*job{}, map[*library]error{}
}

// findHopeless times the named operation, and leaves a peer that is far slower than another out of the layout's remaining
// rows. Such a peer polls without yielding, so each of its steps takes time slices, and it would take most of the run.
func (c *comparison) findHopeless(name string) {
	const factor = 20
	if len(c.libraries) < 3 {
		return
	}
	probe := &row{label: name, layout: c.layout, operation: operationNamed(name)}
	c.measure(probe)
	best := math.Inf(1)
	for _, peer := range c.libraries[1:] {
		if len(probe.times[peer]) > 0 {
			best = min(best, median(probe.times[peer]))
		}
	}
	for _, peer := range c.libraries[1:] {
		if median(probe.times[peer]) > factor*best {
			c.leftOut[peer] = errHopeless
		}
	}
}

// measure lets the libraries take turns at a row, and starts each round with a different one.
func (c *comparison) measure(r *row) {
	r.times, r.excluded = map[*library][]float64{}, map[*library]error{}
	var turns []*turn
	for _, l := range c.libraries {
		switch {
		case c.leftOut[l] != nil:
			r.excluded[l] = c.leftOut[l]
		case c.hangs[hang{l, r.operation.name, r.nodes > 1}]:
			r.excluded[l] = errTimedOutBefore
		default:
			turns = append(turns, &turn{comparison: c, row: r, library: l, name: r.operation.name})
		}
	}
	if r.floor != "" {
		turns = append(turns, &turn{comparison: c, row: r, library: c.floor, name: r.floor})
	}
	if r.operation.wholeJob == nil {
		prepareTogether(turns)
	}
	for round := range c.rounds {
		for i := range turns {
			t := turns[(round+i)%len(turns)]
			t.try(t.time)
		}
	}
	turns = slices.DeleteFunc(turns, func(t *turn) bool { return t.library == c.floor })
	for _, t := range turns {
		t.try(t.check)
	}
	compareData(r, turns)
}

// prepareTogether has all libraries set up their buffers at the same time. Linux hands out its most scattered pages first,
// and a library that got all of those would take up to 1.4 times as long for a large message as a copy of itself.
func prepareTogether(turns []*turn) {
	for _, t := range turns {
		t.try(t.start)
	}
	errs := make([]error, len(turns))
	var preparing sync.WaitGroup
	for i, t := range turns {
		if j := t.jobs[t.library]; j != nil {
			preparing.Go(func() { errs[i] = j.prepare(t.name, t.row) })
		}
	}
	preparing.Wait()
	for i, t := range turns {
		t.try(func() error { return errs[i] })
	}
}

// compareData excludes each library whose checksum no other library shares.
func compareData(r *row, turns []*turn) {
	turns = slices.DeleteFunc(turns, func(t *turn) bool { return r.excluded[t.library] != nil })
	votes := map[uint64]int{}
	for _, t := range turns {
		votes[t.checksum]++
	}
	for _, t := range turns {
		if len(turns) > 1 && votes[t.checksum] == 1 {
			r.exclude(t.library, errWrongData)
		}
	}
}

func (r *row) exclude(l *library, reason error) {
	log.Printf("%s (%d bytes): %s: %v", r.label, r.bytes, l.name, reason)
	r.excluded[l] = reason
	delete(r.times, l)
}

// turn is one library's part in measuring a row.
type turn struct {
	*comparison
	row     *row
	library *library
	name    string // of the operation

	checksum uint64
	// The loopback interface has carried loopbackBytes during stepsTaken timed steps and their warm-up.
	stepsTaken, loopbackBytes int
}

// try runs a part of the turn, unless an earlier part has failed. After a failure, the next row gets a new job.
func (t *turn) try(part func() error) {
	if t.row.excluded[t.library] != nil {
		return
	}
	err := part()
	if err == nil {
		return
	}
	t.row.exclude(t.library, err)
	if errors.Is(err, errTimeout) && t.library != t.libraries[0] {
		t.hangs[hang{t.library, t.name, t.row.nodes > 1}] = true
	}
	if j := t.jobs[t.library]; j != nil && !errors.Is(err, errWrongLink) {
		j.kill()
		delete(t.jobs, t.library)
	}
}

func (t *turn) time() error {
	timer := t.row.operation.wholeJob
	if timer == nil {
		timer = t.timeSteps
	}
	result, err := timer(t.row, t.library)
	t.checksum = result.checksum
	t.row.times[t.library] = append(t.row.times[t.library], result.step/float64(max(t.row.operation.perStep, 1)))
	return err
}

// start starts the library's job, unless that is running.
func (t *turn) start() error {
	if t.jobs[t.library] != nil {
		return nil
	}
	j, err := startJob(t.library, t.layout)
	if err != nil {
		t.leftOut[t.library] = err
		return err
	}
	t.jobs[t.library] = j
	return nil
}

func (t *turn) timeSteps(*row, *library) (timing, error) {
	if t.stepsTaken == 0 {
		if err := t.jobs[t.library].calibrate(t.duration); err != nil {
			return timing{}, err
		}
	}
	before, errBefore := loopbackBytes()
	steps, took, err := t.jobs[t.library].timeFor(t.duration)
	after, errAfter := loopbackBytes()
	t.stepsTaken += steps
	t.loopbackBytes += after - before
	return timing{step: float64(took) / float64(steps)}, errors.Join(err, errBefore, errAfter)
}

// check checks the link that the timings used, and takes the checksum.
func (t *turn) check() (err error) {
	if t.row.operation.wholeJob != nil {
		return nil
	}
	if !t.row.usedItsLink(t.stepsTaken, t.loopbackBytes) {
		return fmt.Errorf("%w: %d bytes on loopback in %d steps", errWrongLink, t.loopbackBytes, t.stepsTaken)
	}
	t.checksum, err = t.jobs[t.library].checksum()
	return err
}
