package coll

import (
	"errors"

	"github.com/onecopy-hpc/onecopy/transport"
)

// A short nonblocking collective runs its algorithm without ever waiting, so that any caller can advance it. Where the
// algorithm would wait, the call is suspended: it unwinds as after a fatal error, which stops all transfers. It resumes by
// running the algorithm from the start. Up to the point of suspension, each transfer then gives the outcome that the
// journal has recorded, and the operator is not applied.
//
// That asks two things of the algorithms of Barrier, Bcast and Allreduce. Their path depends only on their arguments and on
// the outcomes of their transfers. And before their last wait, only the receives and the operator change any data.

// errSuspended is the fatalErr of a call while it unwinds.
var errSuspended = errors.New("the collective is suspended")

// journal is what a resumable call keeps from one run of its algorithm to the next.
type journal struct {
	entries []journalEntry
	next    int               // the entry that the running algorithm comes to next
	awaited transport.Request // is active if the last run has ended in a suspension
	tag     int
	scratch *scratch
}

// journalEntry is the outcome of one step: the start of a transfer, a wait for one, or an exchange through the slots.
type journalEntry struct {
	request   transport.Request
	status    transport.Status
	err       error
	waiting   bool // the wait has no outcome yet
	byMessage uint32
}

// isResumed reports whether the call has run before. A nil journal belongs to a call that may wait.
func (j *journal) isResumed() bool { return j != nil && len(j.entries) > 0 }

// isReplaying reports whether an earlier run has come further than this one has so far.
func (j *journal) isReplaying() bool { return j.next < len(j.entries) }

// step returns the entry of the algorithm's next step, and reports whether it is new.
func (j *journal) step() (entry *journalEntry, isNew bool) {
	isNew = !j.isReplaying()
	if isNew {
		j.entries = append(j.entries, journalEntry{})
	}
	j.next++
	return &j.entries[j.next-1], isNew
}

// reset prepares the journal for another call.
func (j *journal) reset() {
	clear(j.entries)
	*j = journal{entries: j.entries[:0]}
}

// isendOnce starts a send, unless an earlier run has done so.
func (s *callState) isendOnce(data []byte, to int) transport.Request {
	entry, isNew := s.journal.step()
	if isNew {
		s.countSent(data, 1)
		entry.request = s.channel.Isend(s.buffer(data), to, s.sendTag(), transport.Standard)
	}
	return entry.request
}

// irecvOnce starts a receive, unless an earlier run has done so.
func (s *callState) irecvOnce(data []byte, from int) transport.Request {
	entry, isNew := s.journal.step()
	if isNew {
		entry.request = s.channel.Irecv(s.buffer(data), from, transport.AnyTag)
	}
	return entry.request
}

// waitOrSuspend returns the outcome of a transfer, or errSuspended if it has none yet.
func (s *callState) waitOrSuspend(request transport.Request) (transport.Status, error) {
	entry, isNew := s.journal.step()
	if !isNew && !entry.waiting {
		return entry.status, entry.err
	}
	status, finished, err := s.sequence.group.TestWithoutPolling(request)
	entry.status, entry.err, entry.waiting = status, err, !finished
	if !finished {
		s.journal.awaited = request
		return status, errSuspended
	}
	return status, err
}

// smallAllgatherOnce exchanges data through the slots with the ranks that post at about the same time, unless an earlier run has done so.
func (s *callState) smallAllgatherOnce(send, all []byte) (byMessage uint32) {
	entry, isNew := s.journal.step()
	if isNew {
		entry.byMessage = s.sequence.group.SmallAllgather(s.sendTag(), s.datatype, send, all, false)
	}
	return entry.byMessage
}

// resume takes the place of begin in a later run.
func (s *callState) resume() {
	s.tag, s.scratch = s.journal.tag, s.journal.scratch
	s.journal.next, s.journal.awaited = 0, transport.Request{}
}

func (s *callState) isSuspended() bool {
	return s.journal != nil && s.journal.awaited != transport.Request{}
}

// suspend takes the place of end.
func (s *callState) suspend() {
	s.journal.scratch = s.scratch
	s.sequence.inFlight = s.sequence.inFlight[:0]
	clear(s.sequence.announced)
}
