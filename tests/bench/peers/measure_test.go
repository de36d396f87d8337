package main

import (
	"errors"
	"slices"
	"testing"
)

func TestLoopbackShowsWhichLinkWasUsed(t *testing.T) {
	const steps, bytes, barriers = 1000, 1000, 20000
	const overTCP = barriers + steps*bytes
	for _, c := range []struct {
		operation      string
		nodes, carried int
		want           bool
	}{
		{"PutFlush", 2, overTCP, true}, {"PutFlush", 2, barriers, false},
		{"PutFlush", 1, overTCP, false}, {"PutFlush", 1, barriers, true},
		{"NodeSendrecv", 2, overTCP, false}, {"NodeSendrecv", 2, barriers, true},
		{"WinCreate", 2, barriers, true},
	} {
		r := &row{layout: layout{6, c.nodes}, operation: operationNamed(c.operation), bytes: bytes}
		if got := r.usedItsLink(steps, c.carried); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestALibraryWhoseDataNoOtherSharesIsExcluded(t *testing.T) {
	for _, c := range []struct {
		checksums []uint64
		want      []int
	}{{[]uint64{7, 7, 7}, nil}, {[]uint64{1, 7, 7}, []int{0}}, {[]uint64{1, 7}, []int{0, 1}}, {[]uint64{1}, nil}} {
		r := &row{excluded: map[*library]error{}}
		var turns []*turn
		for _, checksum := range c.checksums {
			turns = append(turns, &turn{library: new(library), checksum: checksum})
		}
		compareData(r, slices.Clone(turns))
		for i, turn := range turns {
			if errors.Is(r.excluded[turn.library], errWrongData) != slices.Contains(c.want, i) {
				t.Errorf("of the checksums %v, library %d has the error %v", c.checksums, i, r.excluded[turn.library])
			}
		}
	}
}
