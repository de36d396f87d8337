package main

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/reduce"
	"github.com/onecopy-hpc/onecopy/win"
)

// The floors are bare loops, with no matching, bounds or failure detection: what the machine allows at best.

// floorState is what the floors set up.
type floorState struct {
	mine, theirs   []atomic.Uint64 // rings of cache lines; theirs is the next rank's
	counter        *atomic.Uint64
	turn           uint64
	socket         int
	mapping, clone []byte
}

const flagLines, wordsPerLine = 256, 8

func (b *bench) withFlags() {
	w := got(win.AllocateShared[atomic.Uint64](b.ctx, b.world, flagLines*wordsPerLine, win.Noncontiguous()))
	b.floor = floorState{mine: w.Local(), theirs: got(w.Query(b.next)), counter: &got(w.Query(root))[0]}
	b.atTearDown(func() { must(w.Free(b.ctx)) })
}

func (f *floorState) signal() { f.theirs[f.turn%flagLines*wordsPerLine].Store(f.turn) }

func (f *floorState) await() {
	for f.mine[f.turn%flagLines*wordsPerLine].Load() != f.turn {
	}
}

// flagPingPong bounds a small message by a flag in a ring of cache lines.
func (b *bench) flagPingPong() {
	b.floor.turn++
	if b.leads {
		b.floor.signal()
		b.floor.await()
	} else {
		b.floor.await()
		b.floor.signal()
	}
}

func (b *bench) flagExchange() {
	b.floor.turn++
	b.floor.signal()
	b.floor.await()
}

// copyPingPong bounds each of two large messages by a single copy.
func (b *bench) copyPingPong() {
	copy(b.in, b.out)
	copy(b.in, b.out)
}

func (b *bench) copyStream()  { copy(b.in, b.out) }
func (b *bench) atomicStore() { b.floor.mine[0].Store(1) }
func (b *bench) atomicAdd()   { b.floor.mine[0].Add(1) }

// fencedCopy bounds a Put and its flush.
func (b *bench) fencedCopy() {
	if b.leads {
		cpu.Copy(b.in, b.out)
		cpu.Fence()
	}
}

// addLoop bounds an Accumulate by the vector loop alone.
func (b *bench) addLoop() {
	if b.leads {
		reduce.Apply(comm.Sum, floats(b.in), floats(b.in), floats(b.out))
	}
}

// unknownFunction is a variable, so that the compiler cannot inline it, as it cannot in the library.
var unknownFunction = add

// callLoop bounds a ReduceFunc of two ranks by one call for each element, with no message.
func (b *bench) callLoop() {
	if b.leads {
		reduce.ApplyFunc(unknownFunction, floats(b.in), floats(b.in), floats(b.out))
	}
}

// clonePingPong bounds each of two calls of RecvNew by a copy into a new slice.
func (b *bench) clonePingPong() {
	if b.leads {
		b.floor.clone = slices.Clone(slices.Clone(b.out))
	}
}

func (b *bench) withMapping() {
	fd := got(unix.MemfdCreate("floor", unix.MFD_CLOEXEC))
	defer unix.Close(fd)
	must(unix.Ftruncate(fd, int64(b.bytes)))
	b.floor.mapping = got(mappings.MapAligned(fd, b.bytes, unix.PROT_READ|unix.PROT_WRITE))
	b.atTearDown(func() { mappings.Unmap(b.floor.mapping) })
}

// remap bounds allocating and freeing a window by the system calls that make a use after Free a fault.
func (b *bench) remap() {
	old := b.floor.mapping
	b.floor.mapping = got(mappings.MovePages(old))
	must(mappings.MakeInaccessible(old))
	mappings.Unmap(old)
	initialize(b.floor.mapping)
}

// counterBarrier bounds a collective of more ranks than CPUs by one shared counter. A rank yields its CPU until all ranks
// have added to the counter.
func (b *bench) counterBarrier() {
	b.floor.turn += uint64(b.size)
	b.floor.counter.Add(1)
	for b.floor.counter.Load() < b.floor.turn {
		cpu.Yield()
	}
}

// withSocket connects the two ranks by a socket of their own, which the floors of TCP poll.
func (b *bench) withSocket() {
	conn := b.connect()
	file := got(conn.File())
	b.floor.socket = got(unix.Dup(int(file.Fd()))) // a descriptor that Go's poller does not watch
	must(errors.Join(file.Close(), conn.Close()))
	must(unix.SetNonblock(b.floor.socket, true))
	b.atTearDown(func() { must(unix.Close(b.floor.socket)) })
}

func (f *floorState) move(call func(int, []byte) (int, error), rest []byte) {
	for len(rest) > 0 {
		if n, err := call(f.socket, rest); n > 0 {
			rest = rest[n:]
		} else if err != unix.EAGAIN { //nolint:errorlint // a bare errno, in the loop that is being timed
			panic(errors.Join(errors.New("the connection ended"), err))
		}
	}
}

func (b *bench) socketRoundTrip(requestBytes, replyBytes int) {
	if b.leads {
		b.floor.move(unix.Write, b.out[:requestBytes])
		b.floor.move(unix.Read, b.in[:replyBytes])
	} else {
		b.floor.move(unix.Read, b.in[:requestBytes])
		b.floor.move(unix.Write, b.out[:replyBytes])
	}
}

func (b *bench) socketPingPong() { b.socketRoundTrip(b.bytes, b.bytes) }
func (b *bench) socketStream()   { b.socketRoundTrip(streamDepth*b.bytes, 1) }

// socketExchange sends one row of a square block each way at once, as a halo exchange between two ranks does.
func (b *bench) socketExchange() {
	row := 8 * int(math.Sqrt(float64(b.bytes/8)))
	b.floor.move(unix.Write, b.out[:row])
	b.floor.move(unix.Read, b.in[:row])
}

func (b *bench) connect() *net.TCPConn {
	address := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	port := []int{0}
	if b.rank == 1 {
		must(comm.Bcast(b.ctx, b.world, port, 0))
		address.Port = port[0]
		return got(net.DialTCP("tcp", nil, address))
	}
	listener := got(net.ListenTCP("tcp", address))
	defer listener.Close()
	got(fmt.Sscanf(listener.Addr().String(), "127.0.0.1:%d", &port[0]))
	must(comm.Bcast(b.ctx, b.world, port, 0))
	return got(listener.AcceptTCP())
}
