package guard

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// confirmTimeout is how long a job that is over its allocation waits for the controller to say whether that has grown.
	confirmTimeout = 3 * time.Second
	// confirmedFor is how long that answer, or the failure to get one, stays valid.
	confirmedFor = 10 * time.Second
	// recordTimeout is how long SIGTERM is delayed for the reason to reach the job's output and comment. Slurm accepts
	// neither once the job has ended.
	recordTimeout = 4 * time.Second
)

// jobReading is one job's part of a reading of the node.
type jobReading struct {
	accounting.Job
	interval, cost time.Duration
}

// slurmJob enforces the allocation of one job on this node.
type slurmJob struct {
	*slurmGuard
	id         string
	allocation allocationQuery
	readings   chan jobReading // buffers the latest reading
	answers    chan allocationAnswer
	end        context.CancelFunc
	limit      atomic.Int64 // a copy of enforcer.Limit, for the goroutine that reads the node

	// The remaining fields belong to the goroutine that calls run.
	enforcer    Enforcer  // its Limit is 0 while the job is not guarded
	allocated   int64     // the limit without the tolerance
	asked       time.Time // when the answer in use was asked for
	confirmed   time.Time
	state       string          // the last line logged about the allocation
	noticesSent <-chan struct{} // closed once the controller has taken or refused every notice so far
	recorded    bool
}

// startJob starts the goroutines for a job that has just appeared.
func (s *slurmGuard) startJob(job accounting.Job) *slurmJob {
	ctx, end := context.WithCancel(context.Background())
	j := &slurmJob{
		slurmGuard: s, id: job.ID, allocation: queryFor(job, s.ExemptPartitions), end: end,
		readings: make(chan jobReading, 1), answers: make(chan allocationAnswer),
	}
	j.enforcer = Enforcer{Policy: s.Policy, Say: func(text string) { j.say(ctx, text) }}
	go j.allocation.poll(ctx, s.routine, j.answers)
	go j.run(ctx)
	return j
}

func (j *slurmJob) run(ctx context.Context) {
	for {
		select {
		case answer := <-j.answers:
			j.accept(answer)
		case reading := <-j.readings:
			j.observe(ctx, reading)
		case <-ctx.Done():
			j.enforcer.Settle()
			return
		}
	}
}

// accept makes the controller's answer the job's limit, unless a newer answer is in use. After an error, the previous
// limit stays.
func (j *slurmJob) accept(answer allocationAnswer) {
	limit := j.Tolerance.limit(answer.bytes)
	state := "guarding, with an allocation of " + size.Format(answer.bytes)
	if limit != answer.bytes {
		state += " and a limit of " + size.Format(limit)
	}
	switch {
	case answer.asked.Before(j.asked):
		return
	case answer.err != nil && j.enforcer.Limit > 0:
		state = fmt.Sprintf("keeping the allocation of %s: %v", size.Format(j.allocated), answer.err)
	case answer.err != nil:
		state = "not guarded: " + answer.err.Error()
	case answer.exemptIn != "":
		state = "not guarded: partition " + answer.exemptIn + " is exempt"
	case answer.bytes == 0:
		state = "not guarded: it has no allocation of memory on this node"
	}
	if answer.err == nil {
		if j.enforcer.Limit != limit {
			j.readWithin(j.Interval)
		}
		j.enforcer.Limit, j.allocated, j.asked = limit, answer.bytes, answer.asked
		j.limit.Store(j.enforcer.Limit)
	}
	if state != j.state {
		j.log(j.id, state)
		j.state = state
	}
}

func (j *slurmJob) observe(ctx context.Context, reading jobReading) {
	e := &j.enforcer
	if e.Limit > 0 && e.Breach == nil && e.exceeds(reading.Job) && time.Since(j.confirmed) > confirmedFor {
		j.confirm(ctx)
	}
	if e.Limit == 0 {
		return
	}
	e.Observe(reading.Job)
	pause := e.Pause(reading.interval, reading.cost)
	if pause < reading.interval {
		j.readWithin(pause)
	}
}

// readWithin asks for the next reading of the node to come within pause.
func (j *slurmJob) readWithin(pause time.Duration) {
	go func() { j.sooner <- pause }() // must not block while the node is being read
}

// confirm asks for the allocation again, so that no job is warned or stopped by a limit that has been raised.
func (j *slurmJob) confirm(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	answered := make(chan allocationAnswer, 1)
	go j.urgent.do(ctx, func() { answered <- j.allocation.ask() })
	select {
	case answer := <-answered:
		j.accept(answer)
	case <-ctx.Done():
		j.accept(allocationAnswer{asked: time.Now(), err: fmt.Errorf("the controller gave no answer within %v", confirmTimeout)})
	}
	j.confirmed = time.Now()
}

// say logs a step of the enforcer, and sends it to the job's output. The enforcer announces SIGTERM before sending it,
// so say delays SIGTERM until the reason is recorded.
func (j *slurmJob) say(ctx context.Context, text string) {
	isNewBreach := j.enforcer.Breach != nil && !j.recorded
	j.recorded = j.enforcer.Breach != nil
	if isNewBreach && j.Stopped != nil {
		j.Stopped.Inc()
	}
	j.log(j.id, text)
	if j.DryRun {
		return
	}
	earlier, sent := j.noticesSent, make(chan struct{})
	j.noticesSent = sent
	go func() {
		defer close(sent)
		if earlier != nil {
			<-earlier // keep the notices in order
		}
		j.urgent.do(ctx, func() {
			err := slurm.Notify(j.allocation.job, "shmtop guard: "+j.id+": "+text)
			if err != nil {
				j.log(j.id, "its owner was not told: "+err.Error())
			}
		})
	}()
	if isNewBreach {
		j.record(ctx, *j.enforcer.Breach)
	}
}

// record writes a breach into the job's comment. It waits for that and for the pending notices, for at most
// recordTimeout.
func (j *slurmJob) record(ctx context.Context, breach Breach) {
	reason := fmt.Sprintf("stopped: needs %s, over its allocation of %s", size.Format(breach.Need), size.Format(j.allocated))
	write := func() error {
		err := errors.New("the job ended first")
		j.urgent.do(ctx, func() { err = slurm.RecordStop(ctx, j.allocation.job, reason) })
		return err
	}
	noticesSent, done := j.noticesSent, make(chan struct{})
	go func() {
		defer close(done)
		first := write()
		<-noticesSent
		time.Sleep(alertInterval) // the controller delivers a notice only after it has answered
		// The reason is written twice, because shmtop run may meanwhile have written back a comment that it read before
		// the first write.
		second := write()
		if first != nil && second != nil {
			j.log(j.id, "the reason is not in its comment: "+first.Error())
		}
	}()
	select {
	case <-done:
	case <-time.After(recordTimeout):
	}
}
