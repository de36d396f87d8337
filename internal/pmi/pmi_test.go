package pmi

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// testJob is a Server and its clients, joined by sockets. It enforces Slurm's limit on the length of a line.
type testJob struct {
	clients []*Client
	ends    chan error // what Handle returned, or the end of a rank's socket

	mu       sync.Mutex
	server   *Server
	requests int
}

func newTestJob(t *testing.T, size int) *testJob {
	j := &testJob{ends: make(chan error, 2*size)}
	sockets := make([]*os.File, size)
	j.server = NewServer(strings.Repeat("n", maxName-1), []int{size}, func(rank int, line string) {
		_, _ = sockets[rank].WriteString(line)
	})
	for rank := range size {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		if err != nil {
			t.Fatal(err)
		}
		sockets[rank] = os.NewFile(uintptr(pair[0]), "server")
		go j.serve(rank, sockets[rank])
		c, err := connect(pair[1], rank, size)
		if err != nil {
			t.Fatal(err)
		}
		if flags, _ := unix.FcntlInt(uintptr(pair[1]), unix.F_GETFD, 0); flags&unix.FD_CLOEXEC == 0 {
			t.Error("children would inherit the socket")
		}
		t.Cleanup(func() { _ = c.Close() })
		j.clients = append(j.clients, c)
	}
	return j
}

func (j *testJob) serve(rank int, socket *os.File) {
	defer socket.Close()
	lines := bufio.NewReaderSize(socket, 1024)
	for {
		line, err := lines.ReadSlice('\n')
		if err == nil {
			j.mu.Lock()
			j.requests++
			err = j.server.Handle(rank, string(line))
			j.mu.Unlock()
		}
		if err != nil {
			j.ends <- err
			return
		}
	}
}

func (j *testJob) state() (requests, waiting int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.requests, j.server.Waiting()
}

// block leaves rank 0 waiting in the barrier, and returns a channel that receives the result.
func (j *testJob) block(ctx context.Context) <-chan error {
	result := make(chan error, 1)
	go func() { result <- j.clients[0].Barrier(ctx) }()
	for _, waiting := j.state(); waiting == 0; _, waiting = j.state() {
		time.Sleep(time.Millisecond)
	}
	return result
}

func TestValuesOfAnyLengthCrossTheBarrier(t *testing.T) {
	j, ctx := newTestJob(t, 3), t.Context()
	lengths := []int{0, 1, 479, 480, 481, 960, 100_000}
	key := func(rank, length int) string { return fmt.Sprintf("%d-%0*d", rank, maxUserKey-2, length) }
	value := func(rank, length int) []byte {
		v := make([]byte, length)
		for i := range v {
			v[i] = byte(i + i/256 + rank)
		}
		return v
	}
	var ranks sync.WaitGroup
	for rank, c := range j.clients {
		ranks.Go(func() {
			var calls sync.WaitGroup
			for _, length := range lengths {
				calls.Go(func() {
					if err := c.Put(ctx, key(rank, length), value(rank, length)); err != nil {
						t.Error(err)
					}
				})
			}
			calls.Wait()
			if err := c.Barrier(ctx); err != nil {
				t.Error(err)
			}
			for _, length := range lengths {
				peer := (rank + 1) % 3
				if got, err := c.Get(ctx, key(peer, length)); err != nil || !bytes.Equal(got, value(peer, length)) {
					t.Errorf("%d bytes came back as %d: %v", length, len(got), err)
				}
			}
			if err := errors.Join(c.Barrier(ctx), c.Finalize(ctx), c.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	ranks.Wait()
}

func TestShortValueTakesOneRoundTripEachWay(t *testing.T) {
	j := newTestJob(t, 1)
	before, _ := j.state()
	errPut := j.clients[0].Put(t.Context(), "k", make([]byte, 480))
	_, errGet := j.clients[0].Get(t.Context(), "k")
	if after, _ := j.state(); after-before != 2 || errPut != nil || errGet != nil {
		t.Errorf("%d requests: %v, %v", after-before, errPut, errGet)
	}
}

func TestBadAndMissingKeysLeaveTheClientUsable(t *testing.T) {
	c := newTestJob(t, 1).clients[0]
	for _, key := range []string{"", "a b", "a=b", "a\nb", "a~1", strings.Repeat("k", maxUserKey+1)} {
		if c.Put(t.Context(), key, nil) == nil {
			t.Errorf("key %q was accepted", key)
		}
	}
	if _, err := c.Get(t.Context(), "absent"); !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
	if err := c.Barrier(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestWaitInBarrierCanBeEnded(t *testing.T) {
	t.Run("cancel", func(t *testing.T) {
		j := newTestJob(t, 2)
		ctx, cancel := context.WithCancel(t.Context())
		result := j.block(ctx)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		if j.clients[0].Put(t.Context(), "k", nil) == nil {
			t.Error("a request was sent with a reply still due")
		}
	})
	t.Run("close", func(t *testing.T) {
		j := newTestJob(t, 2)
		result := j.block(t.Context())
		_ = j.clients[0].Close()
		if err := <-result; !errors.Is(err, errClosed) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("abort", func(t *testing.T) {
		j := newTestJob(t, 2)
		result := j.block(t.Context())
		message := "a=b; 100% +\n" + strings.Repeat("é", 1000)
		j.clients[0].Abort(7, message)
		if got, ok := errors.AsType[*AbortError](<-j.ends); !ok || *got != (AbortError{7, message[:maxAbortMessage]}) {
			t.Errorf("got %v", got)
		}
		if err := <-result; !errors.Is(err, errLost) {
			t.Errorf("got %v", err)
		}
	})
}

func TestFromEnvNamesWhatIsWrong(t *testing.T) {
	for _, c := range []struct{ fd, rank, size, want string }{
		{"x", "0", "1", `PMI_FD is "x"`},
		{"3", "", "1", `PMI_RANK is ""`},
		{"3", "0", "-1", `PMI_SIZE is "-1"`},
		{"3", "2", "2", "PMI_RANK=2 is not below PMI_SIZE=2"},
		{"9999", "0", "1", "PMI_FD=9999 is not the launcher's socket"},
	} {
		t.Setenv(FDVariable, c.fd)
		t.Setenv(RankVariable, c.rank)
		t.Setenv(SizeVariable, c.size)
		if _, err := FromEnv(); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
	t.Setenv(FDVariable, "")
	if c, err := FromEnv(); c != nil || err != nil {
		t.Errorf("without a launcher: %v, %v", c, err)
	}
}

func TestServerAnswersAsMPICHExpects(t *testing.T) {
	var got string
	s := NewServer("job", []int{2, 1}, func(_ int, line string) { got = line })
	if s.Handle(0, "cmd=barrier_in") == nil {
		t.Error("a request before init was served")
	}
	for _, step := range [][2]string{
		{"cmd=init pmi_version=2 pmi_subversion=0", "rc=-1"},
		{"cmd=init pmi_version=1 pmi_subversion=2", "pmi_subversion=1 rc=0 onecopy_peer_error=1\n"},
		{"cmd=init pmi_version=1 pmi_subversion=1", "rc=-1"},
		{"cmd=get_maxes", "kvsname_max=256 keylen_max=64 vallen_max=1024"},
		{"cmd=get_universe_size", "size=3"},
		{"cmd=get kvsname=job key=PMI_process_mapping", "rc=0 value=(vector,(0,1,2),(1,1,1))\n"},
		{"cmd=get kvsname=job key=PMI_hwloc_xmlfile", "rc=-1"},
		{"value=a=b key=-k[0] cmd=put unknown=1", "put_result rc=0"},
		{"cmd=get key=-k[0]", "value=a=b\n"},
	} {
		if err := s.Handle(0, step[0]+"\n"); err != nil || !strings.Contains(got, step[1]) {
			t.Errorf("%s: got %q, %v", step[0], got, err)
		}
	}
	if s.Handle(0, "mcmd=spawn") == nil {
		t.Error("spawn was accepted")
	}
}
