package main

import (
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/win"
)

// The floors are bare loops, with no matching, bounds or failure detection: what the machine allows at best.
// They print the names of the rows that they bound.

// shmFloor bounds a small message by a flag in a ring of cache lines, and a large one by a single copy.
func (b *bench) shmFloor() {
	const lines, wordsPerLine = 256, 8
	w := got(win.AllocateShared[atomic.Uint64](b.ctx, b.world, lines*wordsPerLine, win.Noncontiguous()))
	mine, theirs := w.Local(), got(w.Query(1-b.rank))
	var turn uint64
	signal := func() { theirs[turn%lines*wordsPerLine].Store(turn) }
	await := func() {
		for mine[turn%lines*wordsPerLine].Load() != turn {
		}
	}
	b.measure("PingPong", func(int) {
		turn++
		if b.rank == 0 {
			signal()
		}
		await()
		if b.rank == 1 {
			signal()
		}
	}, 8, 2)
	exchange := func(int) { turn++; signal(); await() }
	b.measure("Barrier", exchange, 0, 1)
	b.measure("Allreduce", exchange, 8, 1)
	b.measure("Fence", exchange, 0, 1)
	for _, bytes := range sizes[2:] {
		b.measure("PingPong", func(bytes int) { copy(b.in, b.out[:bytes]) }, bytes, 1)
	}
	for _, bytes := range sizes[2:5] {
		b.measure("Stream", func(bytes int) { copy(b.in, b.out[:batch*bytes]) }, bytes, batch)
	}
	b.measure("PutFlush", func(int) { mine[1].Store(1) }, 8, 1)
	b.measure("FetchAdd", func(int) { mine[1].Add(1) }, 8, 1)
	must(w.Free(b.ctx))
}

// oversubscribedFloor bounds a collective of more ranks than CPUs by one shared counter. A rank yields its CPU until all
// ranks have added to the counter.
func (b *bench) oversubscribedFloor() {
	w := got(win.AllocateShared[atomic.Int64](b.ctx, b.world, 1))
	arrived, due := &w.All()[0], int64(0)
	meet := func(int) {
		due += int64(b.world.Size())
		for arrived.Add(1); arrived.Load() < due; {
			cpu.Yield()
		}
	}
	b.measure("Barrier", meet, 0, 1)
	b.measure("Allreduce", meet, 8, 1)
	must(w.Free(b.ctx))
}

// tcpFloor bounds a message by polling a socket of its own.
func (b *bench) tcpFloor() {
	conn := b.connect()
	file := got(conn.File())
	fd := got(unix.Dup(int(file.Fd()))) // a descriptor that Go's poller does not watch
	defer unix.Close(fd)
	must(errors.Join(file.Close(), conn.Close()))
	must(unix.SetNonblock(fd, true))
	move := func(call func(int, []byte) (int, error), rest []byte) {
		for len(rest) > 0 {
			if n, err := call(fd, rest); n > 0 {
				rest = rest[n:]
			} else if err != unix.EAGAIN { //nolint:errorlint // a bare errno, in the loop that is being timed
				panic(errors.Join(errors.New("the connection ended"), err))
			}
		}
	}
	for _, bytes := range sizes {
		b.measure("PingPong", func(bytes int) {
			if b.rank == 0 {
				move(unix.Write, b.out[:bytes])
			}
			move(unix.Read, b.in[:bytes])
			if b.rank == 1 {
				move(unix.Write, b.out[:bytes])
			}
		}, bytes, 2)
	}
	for _, bytes := range sizes[:5] {
		b.measure("Stream", func(bytes int) {
			if b.rank == 0 {
				move(unix.Write, b.out[:batch*bytes])
				move(unix.Read, b.in[:1])
			} else {
				move(unix.Read, b.in[:batch*bytes])
				move(unix.Write, b.out[:1])
			}
		}, bytes, batch)
	}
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
