package front

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/agent"
	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// node is the front's connection to one agent.
type node struct {
	*wire.Conn
	first, count int      // its ranks
	input        *os.File // closing it makes the agent kill all that it runs
	output       *os.File
	exited       chan struct{} // closed when the command that serves the node has ended
}

// startNode starts an agent on this machine.
func startNode(spec wire.Spec) (*node, error) {
	// Rank 0 gets the descriptor itself. A relay would read input that the rank never asks for,
	// and hide that it is a terminal or a file.
	var err error
	if spec.StdinFD, err = unix.Dup(unix.Stdin); err != nil {
		return nil, err
	}
	defer unix.Close(spec.StdinFD)

	theirInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOutput.Close()

	cmd := agent.Command()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirInput, theirOutput, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	n := &node{Conn: wire.NewConn(output, input), first: spec.First, count: spec.Count, input: input, output: output}
	n.exited = make(chan struct{})
	go func() {
		_ = cmd.Wait() // a missing Done frame tells of a bad end
		_ = input.Close()
		close(n.exited)
	}()
	n.Send(spec.Frame())
	return n, nil
}

// read passes on the agent's frames until it is gone, and reports whether it finished its work.
func (n *node) read(sinks *sinks, frames chan<- wire.Frame) (done bool) {
	for {
		f, err := n.Receive()
		switch {
		case err != nil:
			return done
		case f.Kind == wire.Output:
			sinks[f.Value].queue <- chunk{f.Data, n}
		case f.Kind == wire.Done:
			done = true
		default:
			frames <- f
		}
	}
}

// nodes are the nodes of a job, in the order of their ranks.
type nodes []*node

func (ns nodes) broadcast(kind wire.Kind, value int) {
	for _, n := range ns {
		n.Send(wire.Frame{Kind: kind, Value: value})
	}
}

func (ns nodes) reply(rank int, line string) {
	for _, n := range ns {
		if rank < n.first+n.count {
			n.Send(wire.Frame{Kind: wire.Reply, Rank: rank, Data: []byte(line)})
			return
		}
	}
}

// relay runs until every agent is gone and all output is written, then closes frames.
func (ns nodes) relay(sinks *sinks, frames chan<- wire.Frame, faults chan<- *Failure) {
	var readers, writers sync.WaitGroup
	for _, s := range sinks {
		writers.Go(func() { s.write(sinks.report, faults) })
	}
	for _, n := range ns {
		readers.Go(func() {
			if !n.read(sinks, frames) {
				faults <- &Failure{Status: 1, Message: "the agent that runs the ranks has died, and the job with it"}
			}
		})
	}
	readers.Wait()
	for _, s := range sinks {
		close(s.queue)
	}
	writers.Wait()
	close(frames)
}

// close ends whatever still runs, and waits for that.
func (ns nodes) close() {
	for _, n := range ns {
		_ = n.input.Close()
		_ = n.output.Close() // the agent must not wait to send what nobody reads
	}
	for _, n := range ns {
		<-n.exited
	}
}
