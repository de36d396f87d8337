package transport

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/transport/internal/join"
)

// editingExchange is an Exchange that lets a test see and change the directory that a rank is given.
type editingExchange struct {
	Exchange
	edit func(*join.Directory)
}

func (x editingExchange) Broadcast(ctx context.Context, value []byte) ([]byte, error) {
	value, err := x.Exchange.Broadcast(ctx, value)
	var result struct{ Value join.Directory }
	if err != nil || json.Unmarshal(value, &result) != nil || result.Value.Ports == nil {
		return value, err
	}
	x.edit(&result.Value)
	return json.Marshal(result)
}

// openJob opens a rank on each of the nodes that a string of labels gives: "aab" is two ranks on one node, and one on another.
func openJob(t *testing.T, nodes string, adjust func(*Config)) []*Endpoint {
	t.Helper()
	endpoints, errs := tryJob(t, nodes, adjust)
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return endpoints
}

func tryJob(t *testing.T, nodes string, adjust func(*Config)) ([]*Endpoint, []error) {
	endpoints, errs := make([]*Endpoint, len(nodes)), make([]error, len(nodes))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var ranks sync.WaitGroup
	for rank, exchange := range InProcess(len(nodes)) {
		config := Config{Rank: rank, Size: len(nodes), Exchange: exchange, InProcess: true, RecvBudget: 1 << 20, Node: nodes[rank : rank+1]}
		if adjust != nil {
			adjust(&config)
		}
		ranks.Go(func() {
			endpoints[rank], errs[rank] = Open(ctx, config)
			if errs[rank] != nil {
				cancel()
				return
			}
			t.Cleanup(func() { _ = endpoints[rank].Close() })
		})
	}
	ranks.Wait()
	return endpoints, errs
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// sendAndCheck sends a message of a length from one endpoint to another, and checks it.
func sendAndCheck(t *testing.T, from, to *Endpoint, length int) {
	t.Helper()
	sent, got := make([]byte, length), make([]byte, length)
	for i := range sent {
		sent[i] = byte(i%251 + length)
	}
	sending := from.World().Channel(0).Isend(Buffer{Bytes: sent, Elem: 1}, to.config.Rank, 0, Standard)
	_, recvErr := to.World().Channel(0).Recv(testContext(t), Buffer{Bytes: got, Elem: 1}, from.config.Rank, 0)
	_, sendErr := sending.Wait(testContext(t))
	if recvErr != nil || sendErr != nil || !slices.Equal(sent, got) {
		t.Errorf("%d bytes from rank %d to %d: %v, %v", length, from.config.Rank, to.config.Rank, sendErr, recvErr)
	}
}

func awaitFailure(t *testing.T, e *Endpoint, source, want int) (reason string) {
	t.Helper()
	_, err := e.World().Channel(0).Recv(testContext(t), Buffer{Elem: 1}, source, 99)
	failure, ok := errors.AsType[*RankFailedError](err)
	if !ok || failure.Rank != want {
		t.Fatalf("rank %d got %v; want the failure of rank %d", e.config.Rank, err, want)
	}
	return failure.Reason
}

func TestEveryLengthCrossesEveryLink(t *testing.T) {
	job := openJob(t, "aab", nil)
	for _, to := range job {
		for length := 0; length < 5<<20; length += 1 + length/7 {
			sendAndCheck(t, job[0], to, length)
		}
	}
}

func TestAReceiverThatTakesNothingHoldsUpNobodyElse(t *testing.T) {
	job := openJob(t, "aaaaaaaa", nil)
	for _, stopped := range job[2:] {
		stopped.engine.Lock()
		defer stopped.engine.Unlock()
		job[0].World().Channel(0).Isend(Buffer{Bytes: make([]byte, 50_000), Elem: 1}, stopped.config.Rank, 0, Standard)
	}
	sendAndCheck(t, job[0], job[1], 3<<20)
}

func TestNewsOfADeathReachesRanksThatNeverTalkedToIt(t *testing.T) {
	job := openJob(t, "aabbccdd", nil)
	_ = job[2].Close()
	for _, e := range slices.Delete(slices.Clone(job), 2, 3) {
		awaitFailure(t, e, AnySource, 2)
	}
	sendAndCheck(t, job[1], job[3], 10)
}

func TestStrayConnectionsDoNoHarm(t *testing.T) {
	var port atomic.Uint32
	job := openJob(t, "ab", func(c *Config) {
		c.Exchange = editingExchange{c.Exchange, func(d *join.Directory) { port.Store(uint32(d.Ports[1])) }}
	})
	for i := range 400 { // more than may wait at once; most stay open and silent
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port.Load()))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if i%10 == 0 {
			_, _ = io.WriteString(conn, strings.Repeat([]string{"GET / HTTP/1.1\r\n", "onecopy\x00", "\xff"}[i/10%3], 30))
		}
	}
	sendAndCheck(t, job[0], job[1], 1000)
	if failed := job[1].World().Failed(); failed != nil {
		t.Errorf("failed ranks: %v", failed)
	}
}

// proxy forwards connections to a port until it is frozen. Frozen, it keeps them open and passes nothing on.
type proxy struct {
	listener net.Listener
	frozen   atomic.Bool
}

func startProxy(t *testing.T, at string, target uint16) *proxy {
	listener, err := net.Listen("tcp", at)
	if err != nil {
		t.Error(err)
		return nil
	}
	p := &proxy{listener: listener}
	context.AfterFunc(t.Context(), func() { _ = listener.Close() })
	forward := func(to, from net.Conn) {
		context.AfterFunc(t.Context(), func() { _ = from.Close() })
		for buf := make([]byte, 4096); ; {
			n, err := from.Read(buf)
			if p.frozen.Load() {
				return
			}
			if _, _ = to.Write(buf[:n]); err != nil {
				_ = to.Close()
				return
			}
		}
	}
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			if out, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", target)); err == nil {
				go forward(in, out)
				go forward(out, in)
			}
		}
	}()
	return p
}

func (p *proxy) port() uint16 { return netip.MustParseAddrPort(p.listener.Addr().String()).Port() }

func TestASilentPeerFailsAndAnIdleOneDoesNot(t *testing.T) {
	t.Parallel()
	var proxies [2]*proxy
	job := openJob(t, "ab", func(c *Config) {
		rank := c.Rank
		c.PeerTimeout = 2 * time.Second
		c.Exchange = editingExchange{c.Exchange, func(d *join.Directory) {
			proxies[rank] = startProxy(t, "127.0.0.1:0", d.Ports[1-rank])
			d.Ports[1-rank] = proxies[rank].port()
		}}
	})
	sendAndCheck(t, job[0], job[1], 10)
	idle, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, err := job[0].World().Channel(0).Recv(idle, Buffer{Elem: 1}, 1, 0); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("waiting for an idle peer: %v", err)
	}
	proxies[0].frozen.Store(true)
	proxies[1].frozen.Store(true)
	for rank, e := range job {
		if reason := awaitFailure(t, e, 1-rank, 1-rank); !strings.Contains(reason, "does not answer") {
			t.Errorf("the reason is %q", reason)
		}
	}
}

func TestTheNextAddressIsTriedWhenOneLeadsElsewhere(t *testing.T) {
	var otherJobsPort atomic.Uint32
	other := openJob(t, "ab", func(c *Config) {
		c.Exchange = editingExchange{c.Exchange, func(d *join.Directory) { otherJobsPort.Store(uint32(d.Ports[1])) }}
	})
	job := openJob(t, "ab", func(c *Config) {
		if c.Rank != 0 {
			return
		}
		c.Exchange = editingExchange{c.Exchange, func(d *join.Directory) {
			// First another job's rank 1, then a listener that never speaks, then a refusal, and last the peer.
			startProxy(t, fmt.Sprint("127.0.0.2:", d.Ports[1]), uint16(otherJobsPort.Load()))
			startProxy(t, fmt.Sprint("127.0.0.3:", d.Ports[1]), d.Ports[1]).frozen.Store(true)
			d.Nodes[1].Addresses = nil
			for _, last := range []byte{2, 3, 4, 1} {
				d.Nodes[1].Addresses = append(d.Nodes[1].Addresses, netip.AddrFrom4([4]byte{127, 0, 0, last}))
			}
		}}
	})
	// Rank 1 stays out of it until the message is there, so that it is rank 0 that calls.
	if err := job[0].World().Channel(0).Send(testContext(t), Buffer{Elem: 1}, 1, 5, Standard); err != nil {
		t.Fatal(err)
	}
	if _, err := job[1].World().Channel(0).Recv(testContext(t), Buffer{Elem: 1}, 0, 5); err != nil {
		t.Fatal(err)
	}
	sendAndCheck(t, other[0], other[1], 10)
}

func TestAnEarlyDeathIsNoticedThoughAnAddressLeadsNowhere(t *testing.T) {
	job := openJob(t, "ab", func(c *Config) {
		if c.Rank == 0 {
			c.Exchange = editingExchange{c.Exchange, func(d *join.Directory) {
				startProxy(t, fmt.Sprint("127.0.0.2:", d.Ports[1]), d.Ports[0]).frozen.Store(true)
				d.Nodes[1].Addresses = append(d.Nodes[1].Addresses, netip.AddrFrom4([4]byte{127, 0, 0, 2}))
			}}
		}
	})
	_ = job[1].Close()
	awaitFailure(t, job[0], 1, 1)
}

func TestASendThatAStoppedPeerMayHaveMatchedIsNotCalledCancelled(t *testing.T) {
	t.Parallel()
	job := openJob(t, "aa", nil)
	from, to := job[0].World().Channel(0), job[1].World().Channel(0)
	message := func() Buffer { return Buffer{Bytes: make([]byte, 8), Elem: 1} }
	first, second := to.Irecv(message(), 0, 1), to.Irecv(message(), 0, 2)

	job[1].engine.Lock()
	sending := from.Isend(message(), 1, 1, Synchronous)
	cancelled := sending.Cancel()
	brief, cancel := context.WithTimeout(t.Context(), backoff.StallLimit/20)
	defer cancel()
	sendErr := from.Send(brief, message(), 1, 2, Synchronous)
	job[1].engine.Unlock()

	if _, err := first.Wait(testContext(t)); err != nil || cancelled {
		t.Errorf("Cancel gave %v, and the receive %v", cancelled, err)
	}
	if _, err := sending.Wait(testContext(t)); err != nil {
		t.Error(err)
	}
	if _, err := second.Wait(testContext(t)); !errors.Is(err, ErrCut) || !errors.Is(sendErr, ErrCut) || errors.Is(sendErr, brief.Err()) {
		t.Errorf("Send gave %v, and its receive %v", sendErr, err)
	}
}

func TestOpenRefusesBadSettings(t *testing.T) {
	for want, adjust := range map[string]func(*Config){
		"this node needs 2":   func(c *Config) { c.Ports = PortRange{First: 50000, Last: 50000} },
		`fits "nonesuch0"`:    func(c *Config) { c.Interface = "nonesuch0" },
		"budget is -1 B":      func(c *Config) { c.RecvBudget = -1 },
		"timeout is 1ms":      func(c *Config) { c.PeerTimeout = time.Millisecond },
		"there is no rank 10": func(c *Config) { c.Rank += 10 },
	} {
		if _, errs := tryJob(t, "aab", adjust); !strings.Contains(fmt.Sprint(errs), want) {
			t.Errorf("got %v; want %q", errs, want)
		}
	}
}

// The receiver is held, so it finds the offers of these messages only after their buffers have been reused.
func TestABufferThatWasGivenBackIsNotRead(t *testing.T) {
	job := openJob(t, "aa", nil)
	from, to := job[0].World().Channel(0), job[1].World().Channel(0)
	segment, err := shm.Create("onecopy-test", 60_000) // only shared memory is offered at an eager size
	if err != nil {
		t.Fatal(err)
	}
	defer segment.Close()
	sent, err := segment.Map(shm.ReadWrite)
	if err != nil {
		t.Fatal(err)
	}
	for _, giveBack := range []func(sent Buffer){
		func(sent Buffer) { _ = from.Send(testContext(t), sent, 1, 0, Standard) },
		func(sent Buffer) { from.Isend(sent, 1, 0, Standard).Cancel() }, // too late, but it frees the buffer
	} {
		got := make([]byte, copy(sent, bytes.Repeat([]byte{7}, len(sent))))
		receiving := to.Irecv(Buffer{Bytes: got, Elem: 1}, 0, 0)
		job[1].engine.Lock()
		giveBack(Buffer{Bytes: sent, Elem: 1})
		clear(sent)
		job[1].engine.Unlock()
		if _, err := receiving.Wait(testContext(t)); err != nil || bytes.Count(got, []byte{7}) != len(got) {
			t.Errorf("%d of %d bytes are right: %v", bytes.Count(got, []byte{7}), len(got), err)
		}
	}
}
