//go:build system

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// randomLength returns a number of words: mostly few, often next to a size at which the path changes, and at times MiBs.
func randomLength(dice *rand.Rand) int {
	const word = 8
	switch roll := dice.IntN(40); {
	case roll == 0:
		return dice.IntN(3 * size.MiB / word)
	case roll < 10:
		return (32*size.KiB<<dice.IntN(2))/word + dice.IntN(3) - 1
	default:
		return dice.IntN(1 << dice.IntN(16))
	}
}

// content is a message that its receiver can work out, and so check word by word. No two have the same key.
type content struct {
	key    uint64
	length int
}

func randomContent(dice *rand.Rand) content { return content{dice.Uint64(), randomLength(dice)} }

func (c content) word(i int) uint64 { return c.key * uint64(2*i+1) }

func (c content) words() []uint64 {
	words := make([]uint64, c.length)
	for i := range words {
		words[i] = c.word(i)
	}
	return words
}

func (c content) times(factor int) content { return content{c.key * uint64(factor), c.length} }

func (r *round) expectContent(what string, got []uint64, want content) {
	r.expect(len(got) == want.length, "%s has %d words, not %d", what, len(got), want.length)
	for i, word := range got {
		if word != want.word(i) {
			r.expect(false, "%s: word %d of %d is %#x, not %#x", what, i, len(got), word, want.word(i))
			return
		}
	}
}

// exchange sends a stream of messages between some pairs. Each has its number as its tag, and is received by AnyTag.
func (r *round) exchange(ctx context.Context, dice *rand.Rand) error {
	var streams sync.WaitGroup
	var mu sync.Mutex
	var failures error
	cutOff := slices.Clone(r.report.Missed) // the rest of an earlier stream from these may still be queued
	start := func(peer, received int, move func() error) {
		streams.Go(func() {
			err := move()
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				r.report.Messages += received
				return
			}
			missed, _ := r.c.Translate(peer, r.world)
			r.report.Missed, failures = append(r.report.Missed, missed), errors.Join(failures, err)
		})
	}
	for from := range r.c.Size() {
		for _, to := range dice.Perm(r.c.Size())[:min(2, r.c.Size())] {
			stream := make([]content, dice.IntN(8))
			for i := range stream {
				stream[i] = randomContent(dice)
			}
			style := dice.IntN(3)
			if from == r.c.Rank() {
				start(to, 0, func() error { return r.send(ctx, to, stream, style) })
			}
			if sender, _ := r.c.Translate(from, r.world); to == r.c.Rank() && !slices.Contains(cutOff, sender) {
				start(from, len(stream), func() error { return r.receive(ctx, from, stream, style) })
			}
		}
	}
	streams.Wait()
	return failures
}

func (r *round) send(ctx context.Context, to int, stream []content, style int) error {
	if style == 0 && !r.Hasty {
		var requests []comm.Request
		for number, message := range stream {
			requests = append(requests, comm.Isend(r.c, message.words(), to, number))
		}
		return comm.WaitAll(ctx, requests)
	}
	send := comm.Send[uint64]
	if style == 1 {
		send = comm.Ssend[uint64]
	}
	for number, message := range stream {
		if err := r.persist(ctx, func(ctx context.Context) error {
			words := message.words()
			defer clear(words) // the buffer is free, whatever the outcome
			return send(ctx, r.c, words, to, number)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (r *round) receive(ctx context.Context, from int, stream []content, style int) error {
	for number, message := range stream {
		var got []uint64
		var status comm.Status
		if err := r.persist(ctx, func(ctx context.Context) (err error) {
			if (number+style)%3 == 0 {
				got, status, err = comm.RecvNew[uint64](ctx, r.c, from, comm.AnyTag)
				return err
			}
			got = make([]uint64, message.length)
			status, err = comm.Recv(ctx, r.c, got, from, comm.AnyTag)
			return err
		}); err != nil {
			_, truncated := errors.AsType[*comm.TruncatedError](err)
			r.expect(!truncated, "message %d: %v", number, err)
			return err
		}
		r.expect(status.Tag == number && status.Source == from && status.Count == message.length, "message %d from %d came as %+v", number, from, status)
		r.expectContent("a message", got, message)
	}
	return nil
}

// persist repeats a call for as long as haste spoils it.
func (r *round) persist(ctx context.Context, call func(context.Context) error) error {
	for {
		hurried, cancel := r.hurry(ctx, 2)
		err := call(hurried)
		cancel()
		if !r.again(ctx, err) {
			return err
		}
	}
}

// collect has one rank take a message from each, as they come. A communicator of their own keeps leftovers from other steps.
func (r *round) collect(ctx context.Context, dice *rand.Rand) error {
	base, root := randomContent(dice), dice.IntN(r.c.Size())
	c, err := r.c.Dup(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if c.Rank() != root {
		return r.persist(ctx, func(ctx context.Context) error { return comm.Send(ctx, c, base.times(c.Rank()+1).words(), root, 0) })
	}
	heard := map[int]bool{}
	for range c.Size() - 1 {
		var got []uint64
		var status comm.Status
		if err := r.persist(ctx, func(ctx context.Context) (err error) {
			got, status, err = comm.RecvNew[uint64](ctx, c, comm.AnySource, 0)
			return err
		}); err != nil {
			return err
		}
		r.expect(!heard[status.Source], "the message from %d came twice", status.Source)
		r.expectContent("a message from any source", got, base.times(status.Source+1))
		heard[status.Source] = true
		r.report.Messages++
	}
	return nil
}

func (r *round) collective(ctx context.Context, dice *rand.Rand) (err error) {
	ctx, cancel := r.hurry(ctx, 2*r.c.Size())
	defer cancel()
	me, n := r.c.Rank(), r.c.Size()
	base, root := randomContent(dice), dice.IntN(n)
	words := base.times(me + 1).words()
	check := func(what string, got []uint64, want content) {
		if err == nil {
			r.expectContent(what, got, want)
		}
	}
	switch dice.IntN(6) {
	case 0:
		err = r.c.Barrier(ctx)
	case 1:
		err = comm.Bcast(ctx, r.c, words, root)
		check("Bcast", words, base.times(root+1))
	case 2:
		err = comm.Allreduce(ctx, r.c, words, words, comm.Sum)
		check("Allreduce", words, base.times(n*(n+1)/2))
	case 3:
		err = comm.Scan(ctx, r.c, words, words, comm.Sum)
		check("Scan", words, base.times((me+1)*(me+2)/2))
	case 4:
		all := make([]uint64, n*base.length)
		err = comm.Allgather(ctx, r.c, words, all)
		for rank := range n {
			check("Allgather", all[rank*base.length:][:base.length], base.times(rank+1))
		}
	case 5:
		var all []uint64
		for rank := range n {
			all = append(all, base.times(me*n+rank).words()...)
		}
		err = comm.Alltoall(ctx, r.c, all, all)
		for rank := range n {
			check("Alltoall", all[rank*base.length:][:base.length], base.times(rank*n+me))
		}
	}
	return err
}
