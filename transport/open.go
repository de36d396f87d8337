package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/transport/internal/match"
	"github.com/onecopy-hpc/onecopy/transport/internal/shmlink"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// The limits of a Config.
const (
	MaxRecvBudget  = 256 * size.GiB
	MinPeerTimeout = time.Second
	MaxRanks       = 1 << 22
)

// Config is a rank's place in a job, and its settings.
type Config struct {
	Rank, Size int
	// Exchange is how the ranks find each other. A job of one needs none.
	Exchange Exchange
	// RecvBudget is the memory for messages that no receive has asked for, in bytes. With 0 every send waits for its receive.
	RecvBudget int64
	// Node keeps ranks apart that could share memory: they are on one node only if it is the same for both.
	Node string
	// PeerTimeout is how long a rank on another node may be silent before it counts as dead. With 0 it never does.
	PeerTimeout time.Duration
	// Interface, if not empty, is the network interface or the subnet to use between nodes.
	Interface string
	// Ports is where to listen, in a job of several nodes. Each rank takes one.
	Ports PortRange
	// OnPeerError, if not nil, is told of each rank of the world for which an operation fails: it is dead, or else it has
	// left the channel or withdrawn a message. It is called under the endpoint's lock, before the operation ends.
	OnPeerError func(peer int, dead bool)
}

// Open joins a job. Every rank calls it, and it returns once all have.
func Open(ctx context.Context, config Config) (*Endpoint, error) {
	switch {
	case config.Size < 1 || config.Size > MaxRanks || config.Rank < 0 || config.Rank >= config.Size:
		return nil, fmt.Errorf("there is no rank %d in a job of %d (at most %d)", config.Rank, config.Size, MaxRanks)
	case config.RecvBudget < 0 || config.RecvBudget > MaxRecvBudget:
		return nil, fmt.Errorf("the receive budget is %s, and must be from 0 to %s", size.Format(config.RecvBudget), size.Format(MaxRecvBudget))
	case config.PeerTimeout != 0 && config.PeerTimeout < MinPeerTimeout:
		return nil, fmt.Errorf("the peer timeout is %v, and must be 0 for never, or at least %v", config.PeerTimeout, MinPeerTimeout)
	case config.Exchange == nil && config.Size > 1:
		return nil, errors.New("a job of several ranks needs an Exchange")
	}
	_, cohabit := config.Exchange.(*inProcess)
	if config.Exchange == nil {
		config.Exchange = InProcess(1)[0]
	}
	e := &Endpoint{rank: config.Rank, cohabit: cohabit, stopped: make(chan struct{})}
	if err := e.join(ctx, config); err != nil {
		if e.mesh != nil {
			e.lock()
			e.mesh.Close()
			e.unlock()
			e.mesh.Wait()
		}
		if e.alarm != nil {
			e.alarm.close()
		}
		_ = e.release()
		return nil, err
	}
	e.nextRound = time.Now().Add(e.roundInterval())
	go e.serve()
	return e, nil
}

// join takes three rounds: where the ranks are, how to reach them, and that all are ready.
func (e *Endpoint) join(ctx context.Context, config Config) (err error) {
	place, err := locate(config.Node)
	if err != nil {
		return err
	}
	plan, err := agreeOnPlan(ctx, config, place)
	if err != nil {
		return err
	}
	e.nodeOf = plan.nodeOf
	locals := plan.ranksOn(e.nodeOf[e.rank])
	e.crowding = min(plan.Nodes[e.Node(e.rank)].Crowding, maxCrowding)

	var mine contact
	var listener net.Listener
	if len(plan.Nodes) > 1 {
		if listener, mine.Port, mine.Addresses, err = listen(config, &plan, slices.Index(locals, e.rank), len(locals)); err != nil {
			return err
		}
		defer func() {
			if err != nil {
				_ = listener.Close()
			}
		}()
	}
	// The node's lowest rank makes the segment, and offers it until the others are ready.
	if locals[0] != e.rank {
		mine.Addresses = nil
	} else if e.segment, err = shm.Create(status.SegmentLabel, status.AreaSize(len(locals))+shmlink.SegmentSize(config.Size, len(locals))); err != nil {
		return err
	} else if len(locals) > 1 {
		offer, err := e.segment.Offer()
		if err != nil {
			return err
		}
		defer offer.Close()
		mine.Offer = offer.Address()
	}
	book, err := plan.agreeOnDirectory(ctx, config, mine)
	if err != nil {
		return err
	}
	if e.segment == nil {
		if e.segment, err = shm.Fetch(ctx, book.Nodes[e.Node(e.rank)].Offer); err != nil {
			return fmt.Errorf("getting the node's message segment from rank %d: %w", locals[0], err)
		}
	}
	if err = e.start(config, locals, plan.Secret); err != nil {
		return err
	}
	if listener != nil {
		if err = e.openMesh(config, plan.Secret, listener, &book); err != nil {
			return err
		}
		e.closeRing(ctx)
	}
	_, err = agree(ctx, config, struct{}{}, func([]struct{}) (struct{}, error) { return struct{}{}, nil })
	return err
}

// start sets up all that is local, once the segment is in hand.
func (e *Endpoint) start(config Config, locals []int, secret []byte) error {
	memory, err := e.segment.Map(shm.ReadWrite)
	if err != nil {
		return err
	}
	e.segment.AvoidHugePages()
	pages := status.AreaSize(len(locals))
	e.publisher = newPublisher(status.NewWriter(memory[:pages], slices.Index(locals, e.rank), len(locals)), config, secret)
	node, err := shmlink.Open(shmlink.Config{Segment: memory[pages:], Self: e.rank, Peers: config.Size, Locals: locals})
	if err != nil {
		return err
	}
	e.node, e.peers = node, node.Peers()
	if config.RecvBudget > 0 {
		const flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
		if e.budget, err = unix.Mmap(-1, 0, int(config.RecvBudget), unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
			return fmt.Errorf("mapping the receive budget of %s: %w", size.Format(config.RecvBudget), err)
		}
		_ = unix.Madvise(e.budget, unix.MADV_NOHUGEPAGE) // fails only where there are none
	}
	e.machine = match.New(match.Config{Self: e.rank, Peers: config.Size, Memory: e.budget, Connect: e.connect, OnPeerError: config.OnPeerError})
	e.world = e.newGroup(e.machine.World())
	e.world.circle = e.newCircle(e.world.group)
	e.publish()
	node.Announce(e.machine.BaseCredit())
	e.alarm, err = openAlarm(node.Bell())
	return err
}
