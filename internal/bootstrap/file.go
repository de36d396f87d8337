package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/transport"
)

// fileBootstrap is the Launcher for plain srun and for Open MPI's mpirun, which start the ranks and offer no PMI-1.
//
// During the first Gather, rank 0 publishes its addresses and a secret in a shared directory (addressfile.go), and every
// other rank connects to rank 0. Those connections then carry the values of the Exchange, and later an abort (message.go).
type fileBootstrap struct {
	launchEnv
	config    transport.Config // only the node label and the network settings are used
	directory string           // holds the address file
	timeout   time.Duration    // how long a rank waits for the others
	connected bool             // whether Gather has been called; only Gather uses this field

	received  chan received // from the goroutines that read the connections
	abortOnce sync.Once

	ctx    context.Context // ends with Close, which closes all connections
	cancel context.CancelFunc

	mu    sync.Mutex       // guards conns, and the writes to them
	conns map[int]net.Conn // by rank: rank 0 is connected to all others, and they only to rank 0
}

var (
	// errNotJoined marks the errors to which addAdvice adds: a timeout, or a directory that cannot be used.
	errNotJoined = errors.New("the ranks did not meet")
	// errTimeout is the cause of a context that ends because the join timeout has passed.
	errTimeout = errors.New("the time is up")
)

func newFileBootstrap(env launchEnv, config transport.Config, timeout time.Duration) (*fileBootstrap, error) {
	b := &fileBootstrap{
		launchEnv: env, config: config, directory: os.Getenv(jobenv.RendezvousDir), timeout: timeout,
		received: make(chan received), conns: map[int]net.Conn{},
	}
	if b.directory == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return nil, b.addAdvice(fmt.Errorf("%w: %w", errNotJoined, err))
		}
		b.directory = filepath.Join(cache, "onecopy", "rendezvous")
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b, nil
}

func (b *fileBootstrap) Place() (int, int, transport.Exchange) { return b.rank, b.size, b }
func (b *fileBootstrap) Finalize(context.Context) error        { return nil }
func (b *fileBootstrap) ReportPeerError(int, bool)             {}
func (b *fileBootstrap) MayKillCause() bool                    { return true }

// Close disconnects from the other ranks. Those that are still joining then fail.
func (b *fileBootstrap) Close() { b.cancel() }

// Gather implements transport.Exchange. The first call also connects the ranks.
func (b *fileBootstrap) Gather(ctx context.Context, value []byte) ([][]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, b.timeout, errTimeout)
	defer cancel()
	first := !b.connected
	b.connected = true
	if b.rank != 0 {
		if first {
			conn, err := b.connectToRoot(ctx)
			if err != nil {
				return nil, b.addAdvice(err)
			}
			b.addConn(0, conn)
		}
		b.sendToAll(ctx, kindValue, value)
		return nil, nil
	}
	if first {
		unpublish, err := b.publishAddress()
		if err != nil {
			return nil, b.addAdvice(err)
		}
		defer unpublish()
	}
	values, err := b.collect(ctx, value)
	if err != nil {
		b.sendFinal(kindFailure, err.Error())
	}
	return values, b.addAdvice(err)
}

// collect runs on rank 0, and waits for a value from every other rank.
func (b *fileBootstrap) collect(ctx context.Context, own []byte) ([][]byte, error) {
	values := make([][]byte, b.size)
	values[0] = own
	for range b.size - 1 {
		got := b.receive(ctx)
		if errors.Is(got.err, errTimeout) {
			return nil, b.timeoutError(fmt.Errorf("%s did not come", missingRanks(values)))
		}
		if got.err != nil {
			return nil, got.err
		}
		values[got.rank] = got.value
	}
	return values, nil
}

// missingRanks names the first few ranks that have sent no value.
func missingRanks(values [][]byte) string {
	const shown = 8
	var ranks []string
	for rank := 1; rank < len(values); rank++ {
		if values[rank] == nil {
			ranks = append(ranks, strconv.Itoa(rank))
		}
	}
	switch {
	case len(ranks) == 1:
		return "rank " + ranks[0]
	case len(ranks) > shown:
		return fmt.Sprintf("ranks %s and %d more", strings.Join(ranks[:shown], ", "), len(ranks)-shown)
	}
	return "ranks " + strings.Join(ranks, ", ")
}

// Broadcast implements transport.Exchange.
func (b *fileBootstrap) Broadcast(ctx context.Context, value []byte) ([]byte, error) {
	// The extra time lets rank 0 time out first, since only its error can name the missing ranks.
	ctx, cancel := context.WithTimeoutCause(ctx, b.timeout+finalSendTimeout, errTimeout)
	defer cancel()
	if b.rank == 0 {
		b.sendToAll(ctx, kindValue, value)
		return value, context.Cause(ctx)
	}
	got := b.receive(ctx)
	if errors.Is(got.err, errTimeout) {
		got.err = b.timeoutError(errors.New("rank 0 is still waiting for others, or has stopped"))
	}
	return got.value, b.addAdvice(got.err)
}

func (b *fileBootstrap) timeoutError(cause error) error {
	return fmt.Errorf("%w in %s within %v: %w", errNotJoined, b.directory, b.timeout, cause)
}

// addAdvice tells the user what to do about errNotJoined. It returns any other error, or nil, unchanged.
func (b *fileBootstrap) addAdvice(err error) error {
	// The test goes by the text, because rank 0's error reaches the other ranks as text.
	if err == nil || !strings.HasPrefix(err.Error(), errNotJoined.Error()) {
		return err
	}
	return fmt.Errorf("%w\nEvery rank must run a onecopy program and see that directory (%s sets it, and %s the wait). "+
		"With %s no directory is needed", err, jobenv.RendezvousDir, jobenv.JoinTimeout, b.alternative)
}

// Abort tells the other ranks to exit, because srun by default lets them run on when one fails.
// The message travels through rank 0, so it is lost if rank 0 has already ended.
func (b *fileBootstrap) Abort(cause error) {
	printAbort(b.rank, cause)
	if b.rank == 0 {
		b.exitOnAbort()
	}
	b.sendFinal(kindAbort, "")
	// When rank 0 has told all ranks, this one included, exitOnAbort ends the process.
	ctx, cancel := context.WithTimeout(b.ctx, finalSendTimeout)
	b.receive(ctx) // returns early if rank 0 has ended
	cancel()
	os.Exit(1)
}

// exitOnAbort ends the process. Rank 0 first passes the abort on to all ranks. Any goroutine may call it.
func (b *fileBootstrap) exitOnAbort() {
	b.abortOnce.Do(func() {
		if b.rank == 0 {
			b.sendFinal(kindAbort, "")
		}
		os.Exit(1)
	})
}
