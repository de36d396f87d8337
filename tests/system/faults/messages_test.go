//go:build system

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"

	"github.com/onecopy-hpc/onecopy/comm"
)

// longestStream is the most messages in a stream.
const longestStream = 8

// stream is the messages from one rank to another in an exchange. They are received by AnyTag.
// A tag is the message's number, plus longestStream for each earlier attempt to send it.
type stream struct {
	from, to int
	messages []content
	style    int  // chooses the calls
	atOnce   bool // all receives are open at the same time
	shared   bool // the messages are sent from buffers of comm.Alloc
	// These make the calls that move one message at a time SendSubarray and RecvSubarray.
	sendsColumns, receivesColumns bool
}

// sendBuffer returns a message's words, and a function to call once no request uses them.
func (r *round) sendBuffer(s stream, message content) (words []uint64, release func()) {
	if !s.shared {
		return message.words(), func() {}
	}
	buffer, err := comm.Alloc[uint64](r.c, message.length)
	if err != nil {
		r.expect(errors.Is(err, syscall.EMFILE), "Alloc: %v", err)
		return message.words(), func() {}
	}
	copy(buffer.Data(), message.words())
	return buffer.Data(), func() {
		err := buffer.Close()
		r.expect(err == nil, "closing a buffer: %v", err)
	}
}

// exchange sends a stream between some pairs. A call that reports that it had no effect is repeated,
// so each message must arrive once, and in order.
func (r *round) exchange(ctx context.Context, rng *rand.Rand) error {
	var streams sync.WaitGroup
	var failures error
	cutOff := slices.Clone(r.report.Missed) // the rest of an earlier stream from these may still be queued
	start := func(peer, received int, move func() error) {
		streams.Go(func() {
			err := move()
			r.mu.Lock()
			defer r.mu.Unlock()
			if err == nil {
				r.report.Messages += received
				return
			}
			r.report.Missed = append(r.report.Missed, r.inWorld(peer))
			failures = errors.Join(failures, err)
		})
	}
	for from := range r.c.Size() {
		for _, to := range rng.Perm(r.c.Size())[:min(2, r.c.Size())] {
			s := stream{from: from, to: to, messages: make([]content, rng.IntN(longestStream)), style: rng.IntN(12), atOnce: rng.IntN(5) == 0}
			s.shared = rng.IntN(2) == 0
			s.sendsColumns, s.receivesColumns = rng.IntN(4) == 0, rng.IntN(4) == 0
			for i := range s.messages {
				s.messages[i] = randomContent(rng)
			}
			if from == r.c.Rank() {
				start(to, 0, func() error { return r.send(ctx, s) })
			}
			if to == r.c.Rank() && !slices.Contains(cutOff, r.inWorld(from)) {
				start(from, len(s.messages), func() error { return r.receive(ctx, s) })
			}
		}
	}
	streams.Wait()
	return failures
}

func (r *round) inWorld(rank int) int {
	translated, _ := r.c.Translate(rank, r.world)
	return translated
}

// recordTag records a message, so that verifyPair can look for the same message at its other end.
func (r *round) recordTag(tags map[int][]int, peer, tag int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	tags[r.inWorld(peer)] = append(tags[r.inWorld(peer)], tag)
}

func (r *round) send(ctx context.Context, s stream) error {
	// A blocking receive that is cancelled may cut its message, which could then not be sent again ahead of the later ones.
	if s.atOnce || s.style%4 == 3 && !r.CancelsAtRandom {
		return r.sendAtOnce(ctx, s)
	}
	for number, message := range s.messages {
		tag := number - longestStream
		err := r.retry(ctx, func(callCtx context.Context) (err error) {
			tag += longestStream
			words, release := r.sendBuffer(s, message)
			switch style := s.style % 3; {
			case s.sendsColumns:
				err = r.sendColumn(callCtx, words, s.to, tag)
			case style == 0:
				err = comm.Send(callCtx, r.c, words, s.to, tag)
			case style == 1:
				err = comm.Ssend(callCtx, r.c, words, s.to, tag)
			default:
				_, err = waitOrCancel(ctx, callCtx, comm.Issend(r.c, words, s.to, tag))
			}
			if ctx.Err() == nil { // else a request may still be open
				clear(words) // the buffer is free, whatever the outcome
				release()
			}
			return err
		})
		if err != nil {
			return err
		}
		r.recordTag(r.report.Sent, s.to, tag)
	}
	return nil
}

func (r *round) sendAtOnce(ctx context.Context, s stream) error {
	requests, releases := make([]comm.Request, len(s.messages)), make([]func(), len(s.messages))
	for number, message := range s.messages {
		var words []uint64
		words, releases[number] = r.sendBuffer(s, message)
		requests[number] = comm.Isend(r.c, words, s.to, number)
		r.recordTag(r.report.Sent, s.to, number)
	}
	if err := r.retry(ctx, func(ctx context.Context) error { return comm.WaitAll(ctx, requests) }); err != nil {
		return err // a request may still be open
	}
	for _, release := range releases {
		release()
	}
	return nil
}

// waitOrCancel cancels a request once callCtx has ended. Like a blocking call, it then returns
// that context's error only if the request had no effect.
func waitOrCancel(ctx, callCtx context.Context, request comm.Request) (comm.Status, error) {
	if rand.IntN(2) == 0 {
		select {
		case <-request.Done():
		case <-callCtx.Done():
		}
	}
	status, err := request.Wait(callCtx)
	if err == nil || !errors.Is(err, callCtx.Err()) {
		return status, err
	}
	request.Cancel()
	status, err = request.Wait(ctx)
	if errors.Is(err, comm.ErrCancelled) {
		err = callCtx.Err()
	}
	return status, err
}

func (r *round) receive(ctx context.Context, s stream) error {
	if s.atOnce {
		return r.receiveAtOnce(ctx, s)
	}
	for number, message := range s.messages {
		var got []uint64
		var status comm.Status
		err := r.retry(ctx, func(callCtx context.Context) (err error) {
			got = make([]uint64, message.length)
			if s.receivesColumns {
				status, err = r.recvColumn(callCtx, got, s.from, comm.AnyTag)
				return err
			}
			switch (number + s.style) % 4 {
			case 0:
				status, err = comm.Recv(callCtx, r.c, got, s.from, comm.AnyTag)
			case 1:
				got, status, err = comm.RecvNew[uint64](callCtx, r.c, s.from, comm.AnyTag)
			case 2:
				status, err = waitOrCancel(ctx, callCtx, comm.Irecv(r.c, got, s.from, comm.AnyTag))
			case 3:
				status, err = r.probe(callCtx, s.from, number%8 < 4)
				if err == nil {
					r.expectStatus(status, s, number)
					r.offerVictim(s.from)
					status, err = comm.Recv(callCtx, r.c, got, s.from, comm.AnyTag)
				}
			}
			return err
		})
		if err != nil {
			_, truncated := errors.AsType[*comm.TruncatedError](err)
			r.expect(!truncated, "message %d: %v", number, err)
			return err
		}
		r.accept(s, number, status, got)
	}
	return nil
}

func (r *round) probe(ctx context.Context, from int, anyType bool) (comm.Status, error) {
	if !anyType {
		return comm.Probe[uint64](ctx, r.c, from, comm.AnyTag)
	}
	status, err := r.c.ProbeAny(ctx, from, comm.AnyTag)
	r.expect(err != nil || status.Datatype == comm.DatatypeOf[uint64](), "ProbeAny gave the datatype %v", status.Datatype)
	status.Datatype = 0 // as in the status of a receive
	return status, err
}

func (r *round) receiveAtOnce(ctx context.Context, s stream) error {
	got, requests := make([][]uint64, len(s.messages)), make([]comm.Request, len(s.messages))
	for number, message := range s.messages {
		got[number] = make([]uint64, message.length)
		requests[number] = comm.Irecv(r.c, got[number], s.from, comm.AnyTag)
	}
	for range requests {
		var number int
		var status comm.Status
		err := r.retry(ctx, func(ctx context.Context) (err error) {
			number, status, err = comm.WaitAny(ctx, requests)
			return err
		})
		if err != nil {
			return err
		}
		r.accept(s, number, status, got[number])
	}
	return nil
}

func (r *round) accept(s stream, number int, status comm.Status, got []uint64) {
	r.expectStatus(status, s, number)
	r.expectContent("a message", got, s.messages[number])
	r.recordTag(r.report.Received, s.from, status.Tag)
}

func (r *round) expectStatus(status comm.Status, s stream, number int) {
	want := comm.Status{Source: s.from, Tag: number, Count: s.messages[number].length}
	status.Tag %= longestStream
	r.expect(status == want, "the message %+v came as %+v", want, status)
}

// The tags of a shift. A rank follows its data with an empty message that says how its Sendrecv ended.
const (
	tagData = iota + 1
	tagSent
	tagPerhapsSent
)

// shift passes data round the ranks with one Sendrecv, which cannot be repeated: after an error it may have sent.
func (r *round) shift(ctx context.Context, rng *rand.Rand) error {
	base := randomContent(rng)
	callCtx, cancel := r.maybeCancel(ctx, 2*r.c.Size())
	defer cancel()
	c, err := r.c.Dup(callCtx)
	if err != nil {
		return err
	}
	defer c.Close()
	next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	got := make([]uint64, base.length)
	callCtx, cancel = r.maybeCancel(ctx, 2)
	defer cancel()
	status, err := comm.Sendrecv(callCtx, c, base.times(next+1).words(), next, tagData, got, previous, comm.AnyTag)
	outcome := tagSent
	if err != nil {
		outcome = tagPerhapsSent
	}
	outcomeSend := comm.Issend(c, []uint64{}, next, outcome)
	copies, cut := 0, false
	for status.Tag <= tagData || errors.Is(err, context.DeadlineExceeded) {
		switch {
		case err == nil:
			r.expectContent("a shifted message", got, base.times(c.Rank()+1))
			copies++
		case !r.mayRetry(ctx, err):
			return err
		}
		cut = cut || errors.Is(err, comm.ErrCut)
		status, err = comm.Recv(ctx, c, got, previous, comm.AnyTag)
	}
	if err == nil {
		r.expect(copies == 1 || copies == 0 && (cut || status.Tag == tagPerhapsSent), "a Sendrecv's message came %d times", copies)
		r.report.Messages += copies
	}
	_, err = outcomeSend.Wait(ctx)
	return err
}

// collect has one rank receive a message from every other rank, from AnySource. It uses a new communicator, so that no
// message left over from another step can match.
func (r *round) collect(ctx context.Context, rng *rand.Rand) error {
	base, root := randomContent(rng), rng.IntN(r.c.Size())
	c, err := r.c.Dup(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if c.Rank() != root {
		return r.retry(ctx, func(ctx context.Context) error { return comm.Send(ctx, c, base.times(c.Rank()+1).words(), root, 0) })
	}
	received := map[int]bool{}
	for range c.Size() - 1 {
		var got []uint64
		var status comm.Status
		if err := r.retry(ctx, func(ctx context.Context) (err error) {
			got, status, err = comm.RecvNew[uint64](ctx, c, comm.AnySource, 0)
			return err
		}); err != nil {
			return err
		}
		r.expect(!received[status.Source], "the message from %d came twice", status.Source)
		r.expectContent("a message from any source", got, base.times(status.Source+1))
		received[status.Source] = true
		r.report.Messages++
	}
	return nil
}
