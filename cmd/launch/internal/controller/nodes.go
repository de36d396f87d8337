package controller

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

// maxHandshakes is the number of hosts to which launch connects at the same time.
const maxHandshakes = 32

// nodes are the nodes of a job, in the order of their ranks.
type nodes []*node

func (ns nodes) forRank(rank int) *node {
	return ns[sort.Search(len(ns), func(i int) bool { return rank < ns[i].First+ns[i].Count })]
}

func (ns nodes) broadcast(kind wire.Kind, value int) {
	for _, n := range ns {
		n.Send(wire.Frame{Kind: kind, Value: value})
	}
}

// flush waits until the queued frames have been written, but at most a second, in case a link is blocked.
func (ns nodes) flush() {
	isBusy := func(n *node) bool { return n.connected.Load() && n.sendQueue.isBusy() }
	for start := time.Now(); slices.ContainsFunc(ns, isBusy) && time.Since(start) < time.Second; {
		time.Sleep(time.Millisecond)
	}
}

func (ns nodes) reply(rank int, line string) {
	ns.forRank(rank).Send(wire.Frame{Kind: wire.Reply, Rank: rank, Data: []byte(line)})
}

// relay connects to all agents and passes on their frames and output. When every agent is gone and all output is
// written, it closes frames. Once the context connecting ends, relay stops waiting for hosts that have not answered.
func (ns nodes) relay(connecting context.Context, ssh string, sinks *sinks, frames chan<- wire.Frame, failures chan<- *Failure) {
	var readers, writers sync.WaitGroup
	for _, s := range sinks.streams {
		writers.Go(func() { s.run(sinks.report, failures) })
	}
	handshakes := make(chan struct{}, maxHandshakes)
	for _, n := range ns {
		handshakes <- struct{}{}
		readers.Go(func() {
			err := n.connect(connecting, ssh)
			<-handshakes
			if err != nil {
				failures <- &Failure{Status: 1, Message: fmt.Sprintf("cannot start %s on %s: %v", n.Ranks(), n.Host, err)}
			} else if err := n.serve(sinks, frames); err != nil {
				failures <- &Failure{Status: 1, Message: fmt.Sprintf("lost %s on %s: %v", n.Ranks(), n.Host, err), lostNode: n}
			}
		})
	}
	readers.Wait()
	for _, s := range sinks.streams {
		close(s.queue)
	}
	writers.Wait()
	close(frames)
}

func (ns nodes) close() {
	var closing sync.WaitGroup
	for _, n := range ns {
		closing.Go(n.close)
	}
	closing.Wait()
}
