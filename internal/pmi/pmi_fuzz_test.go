package pmi

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Each line is a request of the rank that its first byte names.
func FuzzServer(f *testing.F) {
	const both = "0cmd=init pmi_version=1\n1cmd=init pmi_version=1\n"
	f.Add(both + "0cmd=put key=k value=v\n0cmd=barrier_in\n1cmd=barrier_in\n1cmd=get key=k\n1cmd=finalize\n")
	f.Add(both + "0cmd=get_maxes\n0cmd=get_my_kvsname\n0cmd=barrier_in\n0cmd=barrier_in\n1cmd=abort exitcode=3 message=a%1Bb\n")
	f.Fuzz(func(t *testing.T, script string) {
		var owed [2]int
		s := NewServer("job", []int{1, 1}, func(rank int, line string) {
			owed[rank]--
			if owed[rank] < 0 || len(line) > MaxLine || strings.Index(line, "\n") != len(line)-1 {
				t.Fatalf("rank %d is sent %q, with %d replies owed", rank, line, owed[rank]+1)
			}
		})
		for line := range strings.Lines(script) {
			rank := int(line[0] % 2)
			owed[rank]++
			if err := s.Handle(rank, line[1:]); err != nil {
				owed[rank]--
				if strings.ContainsAny(err.Error(), "\x1b\n") {
					t.Fatalf("a rank's text reaches the terminal as it is: %q", err)
				}
			}
			if owed[0]+owed[1] != s.Waiting() {
				t.Fatalf("after %q, %v replies are owed and %d ranks wait", line, owed, s.Waiting())
			}
		}
	})
}

// The input is everything that a launcher sends before it closes its end.
func FuzzClient(f *testing.F) {
	const startup = "cmd=response_to_init rc=0\ncmd=my_kvsname kvsname=job\ncmd=barrier_out\n"
	f.Add(startup + "cmd=get_result value=2.aGVs\ncmd=get_result value=bG8\n")
	f.Add(startup + "cmd=get_result value=99999999999.aGVs\ncmd=get_result rc=-1\n")
	f.Add("cmd=response_to_init rc=-1 msg=\x1b[2J\n")
	f.Fuzz(func(t *testing.T, replies string) {
		replies = replies[:min(len(replies), 2*MaxLine)]
		if strings.Count(replies, "\n") > 32 {
			return // nobody reads the requests, so they must fit in the socket
		}
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = unix.Close(ends[1]) }()
		if _, err := unix.Write(ends[1], []byte(replies)); err != nil {
			t.Fatal(err)
		}
		if err := unix.Shutdown(ends[1], unix.SHUT_WR); err != nil {
			t.Fatal(err)
		}
		var value []byte
		c, err := connect(ends[0], 0, 2)
		if err == nil {
			defer c.Close()
			err = c.Barrier(t.Context())
		}
		if err == nil {
			value, err = c.Get(t.Context(), "key")
		}
		if len(value) > len(replies) || err != nil && strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Fatalf("got %q and %q", value, err)
		}
	})
}
