package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"time"
)

// job is a running copy of ours or of c/peer.c. Each rank connects to the driver, and sleeps until it gets a command, so the
// jobs of all libraries can take turns at a row. A rank answers each command but the last with one number:
//
//	prepare NAME BYTES BUFFER FLOATS ALLOC   choose the operation, and set up its buffers and window
//	time WARMUP STEPS                        after the warm-up, the nanoseconds from a barrier to the end of one after the steps
//	check                                    the checksum of the buffers after one step from known contents
//	memory                                   the bytes that the job needs (only onecopy)
//	rest                                     every rank has answered, so none needs to make progress for another
type job struct {
	ranks  []net.Conn
	cancel context.CancelFunc
	ended  chan struct{}
	step   time.Duration // of the prepared operation, in the latest timing
}

func startJob(l *library, shape layout) (*job, error) {
	address := fmt.Sprintf("onecopy-peers-%d-%d", os.Getpid(), time.Now().UnixNano())
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: "@" + address})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{cancel: cancel, ended: make(chan struct{})}
	go func() {
		_ = l.command(ctx, shape, l.workloads, address).Run() // a failure shows as a connection that ends or never comes
		_ = listener.Close()
		close(j.ended)
	}()
	err = listener.SetDeadline(time.Now().Add(jobTimeout))
	for err == nil && len(j.ranks) < shape.ranks {
		var conn net.Conn
		conn, err = listener.Accept()
		if err == nil {
			j.ranks = append(j.ranks, conn)
		}
	}
	if err != nil {
		j.kill()
		return nil, fmt.Errorf("%w: %w", errNoStart, err)
	}
	return j, nil
}

// end lets the ranks finalize.
func (j *job) end() {
	for _, conn := range j.ranks {
		_ = conn.Close()
	}
	timer := time.AfterFunc(commandTimeout, j.cancel)
	defer timer.Stop()
	<-j.ended
}

func (j *job) kill() {
	j.cancel()
	j.end()
}

// commandTimeout bounds the time that a library can spend on a command other than a timing.
const commandTimeout = 8 * time.Second

func (j *job) send(command string) error {
	for _, conn := range j.ranks {
		if _, err := conn.Write([]byte(command)); err != nil {
			return err
		}
	}
	return nil
}

// ask gives every rank the command, and returns their answers.
func (j *job) ask(command string, timeout time.Duration) ([]uint64, error) {
	if err := j.send(command); err != nil {
		return nil, err
	}
	deadline := time.Now().Add(timeout)
	answers := make([]uint64, len(j.ranks))
	var text [32]byte
	for i, conn := range j.ranks {
		_ = conn.SetReadDeadline(deadline) // it fails only where Read does
		n, err := conn.Read(text[:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil, errTimeout
		}
		if err != nil {
			return nil, errCrashed
		}
		answers[i], err = strconv.ParseUint(string(text[:n]), 10, 64)
		if err != nil {
			return nil, err
		}
	}
	return answers, j.send("rest")
}

// prepare sets up the named operation with the row's sizes.
func (j *job) prepare(name string, r *row) error {
	bit := map[bool]int{true: 1}
	words := max((r.bytes*r.operation.messagesPerBuffer(r.ranks)+7)/8, 1)
	_, err := j.ask(fmt.Sprint("prepare ", name, " ", r.bytes, 8*words, bit[r.operation.element >= float], bit[r.alloc]), commandTimeout)
	return err
}

// time returns how long the slowest rank takes for the steps.
func (j *job) time(warmup, steps int, timeout time.Duration) (time.Duration, error) {
	answers, err := j.ask(fmt.Sprint("time ", warmup, steps), timeout)
	if err != nil {
		return 0, err
	}
	return time.Duration(slices.Max(answers)), nil
}

// calibrate finds the time of a step. It leaves out the first step, which pays for connections and page faults.
func (j *job) calibrate(wanted time.Duration) (err error) {
	for range 2 {
		j.step, err = j.time(0, 1, commandTimeout)
		if err != nil {
			return err
		}
	}
	if j.step < wanted {
		_, _, err = j.timeFor(wanted / 4)
	}
	return err
}

// timeFor times as many steps as take about as long as wanted. It tries again with more if they take less than half of that,
// so that the closing barrier adds little.
func (j *job) timeFor(wanted time.Duration) (steps int, took time.Duration, err error) {
	for err == nil && took < wanted/2 {
		steps = max(int(wanted/j.step), steps+1)
		// The other libraries have had the caches, and a Go process runs a fifth slower for some milliseconds after a sleep.
		// Neither matters to a very long step.
		warmup := steps
		if j.step > 4*wanted {
			warmup = 0
		}
		took, err = j.time(warmup, steps, 2*time.Second+10*(j.step+wanted))
		j.step = max(took/time.Duration(steps), 1)
	}
	return steps, took, err
}

func (j *job) checksum() (sum uint64, err error) {
	answers, err := j.ask("check", commandTimeout)
	for _, answer := range answers {
		sum += answer
	}
	return sum, err
}
