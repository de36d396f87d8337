package rma

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/internal/strided"
	"github.com/onecopy-hpc/onecopy/transport"
)

// After any request, a server has written nowhere but in its window, and still answers.
func FuzzRequest(f *testing.F) {
	for kind := callPut; kind <= callUnlock; kind++ {
		for _, h := range []header{{Count: 1}, {Count: 2, Reply: 99}, {Offset: math.MaxInt64, Count: 2}, {Count: 1, Op: 200, Lock: 200}} {
			h.Call, h.Op = kind, max(h.Op, reduce.Sum)
			for _, payload := range []string{"", "odd", "sixteen bytes..."} {
				f.Add(append(bufferFor(h).Bytes, payload...))
			}
		}
	}
	for _, kind := range []call{callPutSubarray, callGetSubarray} {
		for _, rows := range []int{2, 3} { // the window has room for two
			column, _ := strided.Describe(strided.Subarray{Shape: []int{rows, 2}, Start: []int{0, 1}, Size: []int{rows, 1}}, 8)
			for _, h := range []header{{}, {Reply: 99}, {Offset: 8}, {Offset: -8}, {Count: 8}, {Count: -8}} {
				h.Call = kind
				f.Add(append(column.Append(bufferFor(h).Bytes), "sixteen bytes..."...))
			}
		}
	}
	// One job serves all inputs, since starting it takes far longer than a request.
	requests, results, ended := [2]chan []byte{make(chan []byte), make(chan []byte)}, make(chan error), make(chan struct{})
	go func() {
		defer close(ended)
		commtest.Job{Ranks: 2, Nodes: 2}.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
			for request := range requests[world.Rank()] {
				results <- tryRequest(ctx, world, request)
			}
			return nil
		})
	}()
	defer func() { close(requests[0]); close(requests[1]); <-ended }()
	f.Fuzz(func(t *testing.T, request []byte) {
		requests[0] <- request
		requests[1] <- nil
		if err := errors.Join(<-results, <-results); err != nil {
			t.Fatal(err)
		}
	})
}

// tryRequest sends a request from rank 0 to a new window of rank 1.
func tryRequest(ctx context.Context, world *comm.Comm, request []byte) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	memory := make([]int64, 12)
	w, err := Create(ctx, world, memory[4:8])
	if err != nil {
		return err
	}
	defer w.Close()
	if world.Rank() == 0 {
		const replyTag = tagReplies - 1
		flush := bufferFor(header{Call: callFlush, Reply: replyTag})
		for _, message := range []transport.Buffer{bytesOf(request[:min(len(request), maxPayload)]), flush} {
			sent := []transport.Request{w.channel.Isend(message, 1, tagRequest, transport.Standard)}
			if _, _, err := transport.WaitAny(ctx, sent); err != nil {
				return err
			}
		}
		if _, err := w.channel.Recv(ctx, bytesOf(elem.Bytes(make([]outcome, 1))), 1, replyTag); err != nil {
			return err
		}
	}
	err = world.Barrier(ctx)
	if around := slices.Concat(memory[:4], memory[8:]); !slices.Equal(around, make([]int64, 8)) {
		return fmt.Errorf("the memory around the window is %v", around)
	}
	return err
}
