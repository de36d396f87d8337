package controller

import (
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

func TestARankThatFinalizedIsNotBlamedForOneThatLeft(t *testing.T) {
	const join = "cmd=init pmi_version=1 pmi_subversion=1"
	r, now := newRankTable(2, time.Minute, pmi.NewServer("job", []int{2}, func(int, string) {})), time.Unix(1, 0)
	for _, f := range []wire.Frame{
		{Kind: wire.Request, Rank: 0, Data: []byte(join)},
		{Kind: wire.Request, Rank: 1, Data: []byte(join)},
		{Kind: wire.HungUp, Rank: 1},
		{Kind: wire.Request, Rank: 0, Data: []byte("cmd=finalize")},
		{Kind: wire.Exited, Rank: 0, Value: 1 << 8},
		{Kind: wire.Exited, Rank: 1},
	} {
		r.handleFrame(f, now)
	}
	const want = "rank 1 exited with status 0 without finalizing"
	if failure, _ := r.rootCause(now); failure == nil || failure.format("") != want {
		t.Errorf("got %+v; want %q", failure, want)
	}
}

func TestAHostThatTheRanksLostFirstIsTheCause(t *testing.T) {
	for peer, want := range map[int]string{1: "exited", 2: "lost"} {
		s := controller{ranks: newRankTable(3, time.Minute, nil), failure: rankFailure(0, 1, "exited")}
		s.ranks.recordPeerError(0, pmi.PeerError{Peer: peer, Dead: true}, time.Unix(1, 0))
		s.handleFailure(&Failure{Status: 1, Message: "lost", lostNode: &node{Node: place.Node{First: 2, Count: 1}}})
		if s.failure.Message != want {
			t.Errorf("after the death of rank %d: got %q; want %q", peer, s.failure.Message, want)
		}
	}
}
