package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/ports"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/transport/internal/failure"
	"github.com/onecopy-hpc/onecopy/transport/internal/join"
	"github.com/onecopy-hpc/onecopy/transport/internal/link"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/progress"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmcoll"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
	"github.com/onecopy-hpc/onecopy/transport/internal/tcplink"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// The limits of a Config.
const (
	MaxRecvBudget  = 256 * size.GiB
	MinPeerTimeout = time.Second
	MaxRanks       = join.MaxRanks
)

// PortRange is the ports from First to Last. The zero value leaves the choice to the library.
type PortRange = ports.Range

// Config is a rank's place in a job, and its settings.
type Config struct {
	Rank, Size int
	// Exchange is how the ranks find each other. A job of one rank needs none.
	Exchange Exchange
	// RecvBudget is the memory for unexpected messages, in bytes. With 0 every send waits for its receive.
	RecvBudget int64
	// Node separates ranks that could share memory: two ranks are on one node only if Node is the same for both.
	Node string
	// PeerTimeout is how long a rank on another node may be silent before it counts as dead. With 0 it never does.
	PeerTimeout time.Duration
	// Interface, if not empty, is the network interface or the subnet to use between nodes.
	Interface string
	// Ports is where to listen, in a job of several nodes. Each rank takes one port.
	Ports PortRange
	// InProcess says that other ranks are goroutines of this process. A rank that waits then lets them run at once,
	// where it would otherwise poll for up to a millisecond first.
	InProcess bool
	// KeepThreadsInPlace forbids the library to move a waiting thread to another CPU of the thread's affinity mask.
	// By default it does that when ranks compete for one CPU while another CPU has less to do.
	KeepThreadsInPlace bool
	// OnPeerError, if not nil, is told of each rank of the world because of which an operation fails. That rank is dead,
	// or else it has closed the channel or withdrawn a message. OnPeerError is called before the operation ends,
	// and must not call the endpoint.
	OnPeerError func(peer int, dead bool)
}

func (c *Config) check() error {
	switch {
	case c.Size < 1 || c.Size > MaxRanks || c.Rank < 0 || c.Rank >= c.Size:
		return fmt.Errorf("there is no rank %d in a job of %d (at most %d)", c.Rank, c.Size, MaxRanks)
	case c.RecvBudget < 0 || c.RecvBudget > MaxRecvBudget:
		return fmt.Errorf("the receive budget is %s, and must be from 0 to %s", size.Format(c.RecvBudget), size.Format(MaxRecvBudget))
	case c.PeerTimeout != 0 && c.PeerTimeout < MinPeerTimeout:
		return fmt.Errorf("the peer timeout is %v, and must be 0 for never, or at least %v", c.PeerTimeout, MinPeerTimeout)
	case c.Exchange == nil && c.Size > 1:
		return errors.New("a job of several ranks needs an Exchange")
	}
	return nil
}

// Open joins a job. Every rank calls it, and it returns once all have.
func Open(ctx context.Context, config Config) (*Endpoint, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	if config.Exchange == nil {
		config.Exchange = InProcess(1)[0]
	}
	e := &Endpoint{config: config, stallLimit: backoff.StallLimit}
	// A node's segment has the status pages of its ranks, followed by all that shmlink lays out.
	newSegment := func(locals int) (*shm.Segment, error) {
		return shm.Create(status.SegmentLabel, status.AreaSize(locals)+shmlink.SegmentSize(config.Size, locals))
	}
	err := e.job.Run(ctx, join.Config{
		Rank: config.Rank, Size: config.Size, Exchange: config.Exchange,
		Node: config.Node, Interface: config.Interface, Ports: config.Ports, NewSegment: newSegment,
	}, func() error { return e.start(ctx) })
	if err != nil {
		e.abandon()
		return nil, err
	}
	e.engine.Run()
	return e, nil
}

// abandon frees what a failed Open has taken.
func (e *Endpoint) abandon() {
	if e.engine != nil {
		e.engine.Lock()
		e.engine.Shutdown()
		e.engine.Unlock()
		e.engine.Close()
	}
	if e.job.Listener != nil {
		_ = e.job.Listener.Close()
	}
	_ = e.freeMemory()
}

// start builds the parts of the endpoint, connects them to each other, and starts the links.
func (e *Endpoint) start(ctx context.Context) error {
	config, job := &e.config, &e.job
	memory, err := job.Segment.Map(shm.ReadWrite)
	if err != nil {
		return err
	}
	job.Segment.AvoidHugePages()
	e.budget, err = mapBudget(config.RecvBudget)
	if err != nil {
		return err
	}
	statusSize := status.AreaSize(len(job.Locals))
	node, err := shmlink.Open(shmlink.Config{
		Segment: memory[statusSize:], Self: config.Rank, Peers: config.Size, Locals: job.Locals,
		Oversubscribed: job.RanksPerCPU > 1,
	})
	if err != nil {
		return err
	}
	links := link.NewSet(node)
	machine := match.New(match.Config{Self: config.Rank, Peers: config.Size, Memory: e.budget, Connect: links.Connect, OnPeerError: config.OnPeerError})
	e.engine = progress.New(progress.Config{
		Machine: machine, Links: links, Node: node, Detector: failure.NewDetector(node.Peers(), links, machine, job.NodeOf),
		Housekeeping: e.housekeeping, RanksPerCPU: job.RanksPerCPU, InProcess: config.InProcess, MoveThreads: !config.KeepThreadsInPlace,
	})
	e.buffered.Engine = e.engine
	e.collSlots = shmcoll.NewPool(e.engine, config.Rank)
	e.world = e.newGroup(machine.World(), shmcoll.WorldSlot)
	e.world.slots = e.collSlots.Connect(machine.World(), func(int) shmcoll.Slot { return shmcoll.WorldSlot })
	e.publisher = newPublisher(status.NewWriter(memory[:statusSize], slices.Index(job.Locals, config.Rank), len(job.Locals)), config, job.Secret)
	e.publisher.publish(machine)
	if job.Listener == nil {
		return e.engine.Start()
	}

	mesh, err := tcplink.Open(tcplink.Config{
		Identity: tcpconn.Identity{Version: tcpconn.ProtocolVersion, Secret: job.Secret, Rank: config.Rank, Size: config.Size},
		Listener: job.Listener, Peers: node.Peers(), NodeOf: job.NodeOf, Addresses: job.Addresses,
		Timeout: config.PeerTimeout, TickInterval: e.engine.HousekeepingInterval(),
	})
	if err != nil {
		return err
	}
	links.Add(mesh)
	if err := e.engine.Start(); err != nil {
		return err
	}
	// The failure detector's ring is closed now, while the next rank is sure to live. Later, that rank's death could pass for
	// silence: an address that refuses may be another host's, and an address that leads nowhere never answers.
	if next := (config.Rank + 1) % config.Size; !node.Serves(next) {
		ctx, cancel := context.WithTimeout(ctx, ringTimeout)
		defer cancel()
		mesh.AwaitLink(ctx, next)
	}
	return nil
}

// ringTimeout is how long Open waits for the connection to the next rank. A dial that takes longer goes on, under the peer timeout.
const ringTimeout = 2 * time.Second
