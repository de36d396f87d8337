package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// MasterParams are the parameters of Master.
type MasterParams struct {
	Threads  int           // on every rank, each with its own communicator
	Messages int           // the fewest messages that each thread of a worker sends
	Duration time.Duration // the shortest time for which each thread sends

	Victim, KillAfter int // rank Victim is killed after KillAfter messages, unless KillAfter is 0
}

// MasterReport is what the master saw.
type MasterReport struct {
	Memory
	Served []int     // by rank
	Tenths [10]Tenth // of the Duration
	Dead   []int     // a worker once for each thread whose request failed
}

// Tenth holds the figures for one tenth of a run of Master.
type Tenth struct {
	Served []int // by rank
	Memory       // at its start
}

const (
	tagHeader, tagBody = 1, 2
	bodyLen            = 2048 / 4
	endOfStream        = -1
	pause, pauseEvery  = 200 * time.Millisecond, 2 * time.Second
)

// Master has workers send without pause a header on one tag and a body of 2 KiB on another. Rank 0 loops on WaitAny for
// the headers, takes each body with a blocking receive, and sleeps now and then.
var Master = Define("master", func(ctx context.Context, world *comm.Comm, p MasterParams) (MasterReport, error) {
	m := &master{MasterParams: p, meter: StartMeter()}
	m.report.Served = make([]int, world.Size())
	comms := make([]*comm.Comm, p.Threads)
	for i := range comms {
		c, err := world.Dup(ctx)
		if err != nil {
			return MasterReport{}, err
		}
		comms[i] = c
	}
	// The victim must not die while others still make their communicators.
	if err := world.Barrier(ctx); err != nil && !IsDeathOf(err, p.Victim) {
		return MasterReport{}, err
	}
	m.start = time.Now()
	loop := m.send
	if world.Rank() == 0 {
		loop = m.serve
	}
	var threads sync.WaitGroup
	errs := make([]error, p.Threads)
	for i, c := range comms {
		threads.Go(func() { errs[i] = loop(ctx, c) })
	}
	threads.Wait()
	m.report.Memory = m.meter.Read()
	return m.report, errors.Join(errs...)
})

type master struct {
	MasterParams
	meter Meter
	start time.Time

	mu     sync.Mutex
	report MasterReport
}

func (m *master) dieIfDue(c *comm.Comm, messages int) {
	if c.Rank() == m.Victim && m.KillAfter > 0 && messages == m.KillAfter {
		Die()
	}
}

func (m *master) send(ctx context.Context, c *comm.Comm) error {
	header, body := []int{0}, make([]int32, bodyLen)
	for ; header[0] < m.Messages || time.Since(m.start) < m.Duration; header[0]++ {
		m.dieIfDue(c, header[0])
		if err := comm.Send(ctx, c, header, 0, tagHeader); err != nil {
			return err
		}
		if err := comm.Send(ctx, c, stamp(body, c.Rank(), header[0]), 0, tagBody); err != nil {
			return err
		}
	}
	return comm.Send(ctx, c, []int{endOfStream}, 0, tagHeader)
}

func (m *master) serve(ctx context.Context, c *comm.Comm) error {
	headers, next, pending := make([]int, c.Size()), make([]int, c.Size()), make([]comm.Request, c.Size())
	listen := func(worker int) { pending[worker] = comm.Irecv(c, headers[worker:worker+1], worker, tagHeader) }
	for worker := 1; worker < c.Size(); worker++ {
		listen(worker)
	}
	body, nextPause := make([]int32, bodyLen), m.start
	for served := 0; ; served++ {
		m.dieIfDue(c, served)
		if time.Now().After(nextPause) {
			time.Sleep(pause)
			nextPause = nextPause.Add(pauseEvery)
		}
		worker, _, err := comm.WaitAny(ctx, pending)
		switch {
		case worker < 0:
			return err
		case err != nil:
		case headers[worker] == endOfStream:
			continue
		case headers[worker] != next[worker]:
			return fmt.Errorf("header %d of rank %d came in place of %d", headers[worker], worker, next[worker])
		default:
			err = recvStamped(ctx, c, body, worker, tagBody, next[worker])
		}
		if err != nil && !IsDeathOf(err, worker) {
			return err
		}
		m.record(worker, err == nil)
		if err == nil {
			next[worker]++
			listen(worker)
		}
	}
}

func (m *master) record(worker int, alive bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !alive {
		m.report.Dead = append(m.report.Dead, worker)
		return
	}
	m.report.Served[worker]++
	if elapsed := time.Since(m.start); elapsed < m.Duration {
		tenth := &m.report.Tenths[10*elapsed/m.Duration]
		if tenth.Served == nil {
			*tenth = Tenth{make([]int, len(m.report.Served)), m.meter.Read()}
		}
		tenth.Served[worker]++
	}
}
