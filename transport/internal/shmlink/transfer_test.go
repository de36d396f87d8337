package shmlink

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/bufpool"
	"github.com/onecopy-hpc/onecopy/internal/collapse/collapsetest"
	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// waitingReader returns the reader of a rank whose sender has claimed the second half, and the sender's node.
// The sender's rankInfo names a process that runs without pause.
func waitingReader(t *testing.T) (*reader, *Node, *os.Process) {
	nodes, _ := openNodes(t, 2)
	busy := exec.Command("sh", "-c", "echo; while :; do :; done")
	started, err := busy.StdoutPipe()
	if err == nil {
		err = busy.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = busy.Process.Kill()
		_ = busy.Wait()
	})
	_, _ = started.Read(make([]byte, 1))
	r := nodes[0].reader(1)
	r.sender.info.pid = uint64(busy.Process.Pid)
	r.control.transfer.length.Store(1)
	r.control.transfer.secondHalf.Store(halfBySender)
	return r, nodes[1], busy.Process
}

func TestAReceiverWaitsOnlyWhileItsSenderCanWrite(t *testing.T) {
	for _, event := range []string{"is stopped", "ends"} {
		t.Run(event, func(t *testing.T) {
			r, sender, process := waitingReader(t)
			r.node.states.Record(1, failure.Failed, "given up, but alive")
			written := make(chan bool, 1)
			go func() { written <- r.awaitSecondHalf(&r.control.transfer) }()
			select {
			case <-written:
				t.Fatal("the buffer was let go while its sender could still write to it")
			case <-time.After(10 * senderCheckInterval):
			}
			if event == "ends" {
				sender.doorbell.close()
				sender.doorbell.fd, sender.doorbell.probe = -1, -1
			} else {
				_ = process.Signal(syscall.SIGSTOP)
			}
			if <-written || r.control.transfer.length.Load() != 0 {
				t.Error("a half that was never written counts as written, or can still be")
			}
		})
	}
}

// destination is on the heap, where its address does not change.
var destination = make([]byte, 4)

func requireCMA(t *testing.T) {
	self := peerMemory{info: &rankInfo{pid: uint64(os.Getpid())}}
	if !self.read(make([]byte, 1), uint64(elem.Address(destination))) {
		t.Skip("copying between processes is not allowed here")
	}
}

func TestALargePayloadGoesByCMAOrElseThroughTheRing(t *testing.T) {
	requireCMA(t)
	const length = 3 * minCMASize
	for name, c := range map[string]struct {
		prepare func(*sender, *recorder)
		byCMA   int
	}{
		"allowed":             {func(*sender, *recorder) {}, length},
		"with no destination": {func(_ *sender, sink *recorder) { sink.direct = false }, 0},
		"with a wrong pid":    {func(s *sender, _ *recorder) { s.node.info(1).nameAddress++ }, 0},
		"revoked":             {func(s *sender, _ *recorder) { s.Revoke() }, 0},
	} {
		nodes, sink := openNodes(t, 2)
		sink.direct = true
		s := newSender(nodes[1])
		s.start(rand.NewChaCha8([32]byte{}), length)
		s.write()
		c.prepare(s, sink)
		s.finish(nodes[0])
		if sink.filled != c.byCMA || !bytes.Equal(sink.received[1], s.sent) {
			t.Errorf("%s: %d bytes came by CMA, not %d, or the payload differs", name, sink.filled, c.byCMA)
		}
	}
}

func TestAPayloadThatIsSentAgainAndAgainMovesToHugePages(t *testing.T) {
	requireCMA(t)
	payload := collapsetest.Map(t, 2*size.MiB, unix.MAP_PRIVATE)
	clear(payload)
	nodes, sink := openNodes(t, 2)
	sink.direct = true
	s := newSender(nodes[1])
	const maxSends = 2000
	for sends := 0; collapsetest.UsageOf(t, payload).Huge == 0; sends++ {
		if sends == maxSends {
			t.Fatalf("the payload is still in small pages after %d sends", sends)
		}
		sink.received[1] = sink.received[1][:0]
		s.head, s.rest = &match.Frame{Kind: match.Data, Size: uint64(len(payload))}, payload
		s.finish(nodes[0])
	}
}

func TestAPayloadInSharedMemoryNeedsNoCMA(t *testing.T) {
	nodes, sink := openNodes(t, 2)
	sink.direct = true
	nodes[0].reader(1).sender.forbidden = true
	s := newSender(nodes[1])
	s.cmaUnsupported = true
	s.start(rand.NewChaCha8([32]byte{}), minCMASize)
	buffer, err := bufpool.Alloc(minCMASize)
	if err != nil {
		t.Fatal(err)
	}
	defer buffer.Close()
	s.rest = buffer.Bytes()[:copy(buffer.Bytes(), s.rest)]
	s.finish(nodes[0])
	if sink.filled != minCMASize || !bytes.Equal(sink.received[1], s.sent) {
		t.Errorf("%d bytes came by a single copy, or the payload differs", sink.filled)
	}
}

func TestAPollingSenderWritesTheSecondHalf(t *testing.T) {
	requireCMA(t)
	nodes, _ := openNodes(t, 2)
	s := newSender(nodes[1])
	s.start(rand.NewChaCha8([32]byte{}), 3*minCMASize)
	s.write()
	// This is the receiver's part, up to its read of the first half.
	half := secondHalfAt(len(s.sent))
	destination = make([]byte, len(s.sent)-half)
	s.control.transfer.destination.Store(uint64(elem.Address(destination)))
	s.control.transfer.length.Store(uint64(len(destination)))
	s.control.transfer.secondHalf.Store(halfUnclaimed)
	s.control.transfer.change(s.cma.id, offered, copying)
	s.write()
	if !nodes[0].reader(1).awaitSecondHalf(&s.control.transfer) || !bytes.Equal(destination, s.sent[half:]) || s.isDone() {
		t.Error("the second half is not there, or the sender has let go of a payload that is still being read")
	}
}

func TestARevokedWriteChangesNothing(t *testing.T) {
	self := peerMemory{info: &rankInfo{pid: uint64(os.Getpid())}}
	requireCMA(t)
	for _, c := range []struct {
		length, half uint64
		want         []byte
	}{{0, halfByReceiver, make([]byte, 4)}, {4, halfWritten, []byte("data")}} {
		destination = make([]byte, 4)
		var shared transfer
		shared.secondHalf.Store(halfUnclaimed)
		shared.destination.Store(uint64(elem.Address(destination)))
		shared.length.Store(c.length)
		self.writeSecondHalf(&shared, []byte("data"))
		if !bytes.Equal(destination, c.want) || shared.secondHalf.Load() != c.half || self.forbidden {
			t.Errorf("length %d: wrote %q, left state %d, forbidden: %v", c.length, destination, shared.secondHalf.Load(), self.forbidden)
		}
	}
}
