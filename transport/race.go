package transport

import (
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/lane"
	"github.com/onecopy-hpc/onecopy/internal/race"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// raceChecker shows the race detector that the buffer of a program's Isend or Irecv is in use until its outcome is taken.
// The real copy cannot show that, since the kernel or the caller's own goroutine may make the copy. So the checker starts
// a goroutine that touches the buffer, and only the taking of the outcome is ordered after that goroutine.
// The engine's lock guards the checker, which is empty unless the detector is built in.
type raceChecker struct {
	pending map[*match.Op]pendingBuffer
}

type pendingBuffer struct {
	touched chan struct{}
	// A receive lands in staged, which is copied to target at the end. A real write would race with the goroutine's.
	target Buffer
	staged []byte
}

// checksRaces reports whether a request with a rank uses a program's own buffer under the race detector.
func (c *Channel) checksRaces(rank int) bool {
	return race.Enabled && c.lane == lane.Messages && rank != ProcNull
}

func (rc *raceChecker) add(op *match.Op, pending pendingBuffer, touch func()) {
	if rc.pending == nil {
		rc.pending = map[*match.Op]pendingBuffer{}
	}
	pending.touched = make(chan struct{})
	rc.pending[op] = pending
	go func() {
		touch()
		close(pending.touched)
	}()
}

func (rc *raceChecker) addIsend(op *match.Op, buf Buffer) {
	rc.add(op, pendingBuffer{}, func() { race.ReadBuffer(buf.Bytes) })
}

func (rc *raceChecker) addIrecv(op *match.Op, target Buffer, staged []byte) {
	rc.add(op, pendingBuffer{target: target, staged: staged}, func() { race.WriteBuffer(target.Bytes) })
}

// release gives the buffer of a finished operation back to the calling goroutine.
func (rc *raceChecker) release(op *match.Op) {
	pending, found := rc.pending[op]
	if !found {
		return
	}
	<-pending.touched
	delete(rc.pending, op)
	if op.Err == nil && pending.staged != nil {
		copy(pending.target.Bytes, pending.staged[:op.Status.Count*elem.Datatype(pending.target.Elem).Size()])
	}
}

// releaseFinished follows a Close, after which a program may use its buffers without taking the outcomes.
func (rc *raceChecker) releaseFinished() {
	for op := range rc.pending {
		if op.Finished != 0 {
			rc.release(op)
		}
	}
}

// raceAcquireMessage orders the caller after the sender of a message on a lane, for the race detector.
// Collectives declare their own order. By their messages, a slow rank would come after a fast rank's next collective,
// and the detector would miss a race between the two.
func raceAcquireMessage(on int) {
	if on != lane.Collectives {
		race.Acquire()
	}
}

// raceAcquireOutcome is raceAcquireMessage for a finished operation.
func raceAcquireOutcome(op *match.Op) {
	if op.Err != nil {
		race.Acquire()
	} else if on, known := op.Lane(); known {
		raceAcquireMessage(on)
	}
}
