package pmi

import (
	"slices"
	"testing"
)

func TestACacheAsksOnceUntilTheNextBarrier(t *testing.T) {
	const get, value = "cmd=get kvsname=j key=k\n", "cmd=get_result rc=0 value=v\n"
	var c Cache
	request := func(rank int, line, wantReply string, wantForward bool) {
		t.Helper()
		if reply, forward := c.Request(rank, line); reply != wantReply || forward != wantForward {
			t.Fatalf("rank %d got %q, %t", rank, reply, forward)
		}
	}
	reply := func(rank int, line string, want ...int) {
		t.Helper()
		if got := c.Reply(rank, line); !slices.Equal(got, want) {
			t.Fatalf("%q goes to %v; want %v", line, got, want)
		}
	}
	request(0, get, "", true)
	reply(0, "cmd=get_result rc=-1\n", 0)
	request(1, get, "", true)
	request(2, get, "", false)
	request(3, "cmd=barrier_in\n", "", true)
	reply(1, value, 1, 2)
	request(0, get, value, false)
	reply(3, "cmd=barrier_out rc=0\n", 3)
	request(0, get, "", true)
	for rank := 1; rank < 3; rank++ {
		request(rank, "cmd=get kvsname=j key="+failureNoticeKey+"\n", "", true)
	}
}
