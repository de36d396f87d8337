package shmlink

import (
	"bytes"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
)

// waitingReader returns the reader of a rank whose sender has claimed the second half, and the sender's node.
// The sender's rankInfo names a process that runs without pause.
func waitingReader(t *testing.T) (*reader, *Node, *os.Process) {
	segment := make([]byte, SegmentSize(2, 2))
	var nodes [2]*Node
	for self := range nodes {
		node, err := Open(Config{Segment: segment, Self: self, Peers: 2, Locals: []int{0, 1}})
		if err != nil {
			t.Fatal(err)
		}
		node.info(self).doorbell = node.doorbell.name
		nodes[self] = node
	}
	t.Cleanup(nodes[0].Close)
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
	r.control.length.Store(1)
	r.control.secondHalf.Store(halfBySender)
	return r, nodes[1], busy.Process
}

func TestAReceiverWaitsOnlyWhileItsSenderCanWrite(t *testing.T) {
	for _, event := range []string{"is stopped", "ends"} {
		t.Run(event, func(t *testing.T) {
			r, sender, process := waitingReader(t)
			r.node.states.Record(1, failure.Failed, "given up, but alive")
			written := make(chan bool, 1)
			go func() { written <- r.awaitSecondHalf() }()
			select {
			case <-written:
				t.Fatal("the buffer was let go while its sender could still write to it")
			case <-time.After(10 * senderCheckInterval):
			}
			if event == "ends" {
				sender.Close()
			} else {
				defer sender.Close()
				_ = process.Signal(syscall.SIGSTOP)
			}
			if <-written || r.control.length.Load() != 0 {
				t.Error("a half that was never written counts as written, or can still be")
			}
		})
	}
}

// destination is on the heap, where its address does not change.
var destination = make([]byte, 4)

func TestARevokedWriteChangesNothing(t *testing.T) {
	self := peerMemory{info: &rankInfo{pid: uint64(os.Getpid())}}
	if !self.read(make([]byte, 1), uint64(elem.Address(destination))) {
		t.Skip("copying between processes is not allowed here")
	}
	for _, c := range []struct {
		length, half uint64
		want         []byte
	}{{0, halfByReceiver, make([]byte, 4)}, {4, halfWritten, []byte("data")}} {
		clear(destination)
		var shared ringControl
		shared.secondHalf.Store(halfUnclaimed)
		shared.destination.Store(uint64(elem.Address(destination)))
		shared.length.Store(c.length)
		self.writeSecondHalf(&shared, []byte("data"))
		if !bytes.Equal(destination, c.want) || shared.secondHalf.Load() != c.half || self.forbidden {
			t.Errorf("length %d: wrote %q, left state %d, forbidden: %v", c.length, destination, shared.secondHalf.Load(), self.forbidden)
		}
	}
}
