// Ours does the work of ../c/peer.c, under the same names, through the public API with default settings.
// Its argument names the socket on which the driver gives the commands that ../job.go describes. Without one, it only joins
// the job and leaves it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/comm"
)

func main() {
	err := comm.Run(func(ctx context.Context, world *comm.Comm) error {
		if len(os.Args) < 2 {
			return nil
		}
		ctx, cancel := context.WithCancel(ctx) // real programs have a context that can end, which costs more to wait on
		defer cancel()
		return newBench(ctx, world).serve(got(net.Dial("unixpacket", "@"+os.Args[1])))
	})
	if err != nil {
		log.Fatal(err)
	}
}

// must panics, as MPI's default error handler aborts.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func got[T any](value T, err error) T {
	must(err)
	return value
}

func (b *bench) serve(driver net.Conn) error {
	var text [256]byte
	for {
		n, err := driver.Read(text[:])
		if errors.Is(err, io.EOF) {
			b.tearDown()
			return nil
		}
		if err != nil {
			return err
		}
		if words := strings.Fields(string(text[:n])); words[0] != "rest" {
			got(fmt.Fprint(driver, b.answer(words)))
		}
	}
}

func (b *bench) answer(words []string) uint64 {
	number := func(i int) int { return got(strconv.Atoi(words[i])) }
	switch words[0] {
	case "prepare":
		b.prepare(words[1], number(2), number(3), number(4) == 1, number(5) == 1)
		return 0
	case "time":
		return uint64(b.time(number(1), number(2)))
	case "check":
		return b.check()
	case "memory":
		return b.memory()
	}
	panic("unknown command " + words[0])
}

func (b *bench) time(warmup, steps int) time.Duration {
	b.moveToOwnCPU()
	step := b.operation.step
	for range warmup {
		step(b)
	}
	b.barrier()
	start := time.Now()
	for range steps {
		step(b)
	}
	b.barrier()
	return time.Since(start)
}

// moveToOwnCPU deals the ranks onto the CPUs, and leaves them free to move again. Linux often wakes two ranks on one CPU,
// and takes longer than a timing to separate them.
func (b *bench) moveToOwnCPU() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var allowed, own unix.CPUSet
	must(unix.SchedGetaffinity(0, &allowed))
	var cpus []int
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	own.Set(cpus[b.rank%len(cpus)])
	must(unix.SchedSetaffinity(0, &own))
	must(unix.SchedSetaffinity(0, &allowed))
}

// memory returns, on rank 0, the bytes that the job needs.
func (b *bench) memory() uint64 {
	if b.rank != 0 {
		return 0
	}
	job := got(accounting.Self())
	if job.Need == nil {
		panic("the job's memory cannot be read")
	}
	return uint64(*job.Need)
}
