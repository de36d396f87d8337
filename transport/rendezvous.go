package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Meeting says where and how the ranks of a Rendezvous meet.
type Meeting struct {
	// Directory is one that every rank can see. It is made if it is missing.
	Directory string
	// Job is the same for all ranks, and different for each job that runs at the same time. It is part of a file name.
	Job string
	// OneNode says that all ranks run on one machine, so that no network port is opened.
	OneNode bool
	// Timeout is how long a rank waits for the others.
	Timeout time.Duration
	// Aborted, if not nil, is called from another goroutine when another rank calls Abort. It may be when this one does.
	Aborted func()
}

// ErrNoMeeting is the cause of a Rendezvous that fails because its time is up or its directory is of no use.
var ErrNoMeeting = errors.New("the ranks did not meet")

// Rendezvous is an Exchange for ranks that know only their rank, the size of the job and a shared directory.
// Rank 0 leaves its address and a secret there, in a private file, until all have connected to it.
type Rendezvous struct {
	config  Config
	meeting Meeting
	events  chan event
	aborted chan struct{} // closed once rank 0 has told the ranks of an abort
	abort   sync.Once
	met     bool

	life context.Context // ends with Close
	end  context.CancelFunc

	mu    sync.Mutex
	conns map[int]net.Conn // by rank: on rank 0 to all others, elsewhere to rank 0
}

// NewRendezvous returns the Exchange for the rank that config describes. The ranks meet in its first Gather.
func NewRendezvous(config Config, meeting Meeting) *Rendezvous {
	r := &Rendezvous{config: config, meeting: meeting, events: make(chan event), aborted: make(chan struct{}), conns: map[int]net.Conn{}}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// After the handshake, a connection carries notes:
//
//	| kind 1 | length 4, little-endian | body |
const (
	noteValue   = 'V' // of Gather or Broadcast
	noteFailure = 'F' // from rank 0: why joining has failed
	noteAbort   = 'A' // to rank 0, which passes it to all

	noteHeader    = 5
	maxNoteLength = 256 * size.MiB
)

func note(kind byte, body []byte) []byte {
	return append(binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(body))), body...)
}

func readNote(conn io.Reader) (kind byte, body []byte, err error) {
	var header [noteHeader]byte
	if _, err := io.ReadFull(conn, header[:]); err != nil {
		return 0, nil, err
	}
	length := binary.LittleEndian.Uint32(header[1:])
	if length > maxNoteLength {
		return 0, nil, fmt.Errorf("a note has %d bytes, and the limit is %d", length, maxNoteLength)
	}
	body = make([]byte, length)
	_, err = io.ReadFull(conn, body)
	return header[0], body, err
}

// event is a rank's value, or the reason why none will come.
type event struct {
	rank  int
	value []byte
	err   error
}

// remoteFailure is rank 0's error, as another rank has it.
type remoteFailure string

func (f remoteFailure) Error() string { return string(f) }

func (f remoteFailure) Is(target error) bool {
	return errors.Is(ErrNoMeeting, target) && strings.HasPrefix(string(f), ErrNoMeeting.Error())
}

// attend keeps a rank's connection and reads it, until either side closes it.
func (r *Rendezvous) attend(rank int, conn net.Conn) {
	context.AfterFunc(r.life, func() { _ = conn.Close() })
	r.mu.Lock()
	_, twice := r.conns[rank]
	if !twice {
		r.conns[rank] = conn
	}
	r.mu.Unlock()
	if twice {
		go r.report(event{err: fmt.Errorf("two processes say that they are rank %d", rank)})
		return
	}
	go func() {
		for {
			switch kind, body, err := readNote(conn); {
			case err != nil:
				r.report(event{err: fmt.Errorf("rank %d ended while the ranks were joining (%w)", rank, err)})
				return
			case kind == noteFailure:
				r.report(event{err: remoteFailure(body)})
			case kind == noteAbort:
				r.endJob(r.meeting.Aborted)
			default:
				r.report(event{rank: rank, value: body})
			}
		}
	}()
}

func (r *Rendezvous) report(e event) {
	select {
	case r.events <- e:
	case <-r.life.Done():
	}
}

// next waits for a rank's value.
func (r *Rendezvous) next(ctx context.Context) event {
	select {
	case e := <-r.events:
		return e
	case <-ctx.Done():
		return event{err: context.Cause(ctx)}
	case <-r.life.Done():
		return event{err: net.ErrClosed}
	}
}

// tell writes a note on every connection. One that fails is left for its reader to report.
func (r *Rendezvous) tell(ctx context.Context, kind byte, body []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	message := note(kind, body)
	for _, conn := range r.conns {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		_, _ = conn.Write(message)
		stop()
	}
}

// lastWordPatience keeps a rank that is stopped from holding up one that ends.
const lastWordPatience = 2 * time.Second

func (r *Rendezvous) tellLast(kind byte, body string) {
	ctx, cancel := context.WithTimeout(r.life, lastWordPatience)
	defer cancel()
	r.tell(ctx, kind, []byte(body))
}

var errTimeIsUp = errors.New("the time is up")

// Gather implements Exchange.
func (r *Rendezvous) Gather(ctx context.Context, value []byte) ([][]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.meeting.Timeout, errTimeIsUp)
	defer cancel()
	first := !r.met
	r.met = true
	if r.config.Rank != 0 {
		if first {
			conn, err := r.seek(ctx)
			if err != nil {
				return nil, err
			}
			r.attend(0, conn)
		}
		r.tell(ctx, noteValue, value)
		return nil, nil
	}
	if first {
		withdraw, err := r.invite()
		if err != nil {
			return nil, err
		}
		defer withdraw()
	}
	values, err := r.collect(ctx, value)
	if err != nil {
		r.tellLast(noteFailure, err.Error())
	}
	return values, err
}

func (r *Rendezvous) collect(ctx context.Context, own []byte) ([][]byte, error) {
	values := make([][]byte, r.config.Size)
	values[0] = own
	for range r.config.Size - 1 {
		e := r.next(ctx)
		if errors.Is(e.err, errTimeIsUp) {
			return nil, r.timeIsUp(fmt.Errorf("%s did not come", absent(values)))
		} else if e.err != nil {
			return nil, e.err
		}
		values[e.rank] = e.value
	}
	return values, nil
}

// absent names the first few ranks that have no value.
func absent(values [][]byte) string {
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

func (r *Rendezvous) timeIsUp(cause error) error {
	return fmt.Errorf("%w in %s within %v: %w", ErrNoMeeting, r.meeting.Directory, r.meeting.Timeout, cause)
}

// Broadcast implements Exchange.
func (r *Rendezvous) Broadcast(ctx context.Context, value []byte) ([]byte, error) {
	// Rank 0's time is up first, and it knows who is missing.
	ctx, cancel := context.WithTimeoutCause(ctx, r.meeting.Timeout+lastWordPatience, errTimeIsUp)
	defer cancel()
	if r.config.Rank == 0 {
		r.tell(ctx, noteValue, value)
		return value, context.Cause(ctx)
	}
	e := r.next(ctx)
	if errors.Is(e.err, errTimeIsUp) {
		return nil, r.timeIsUp(errors.New("rank 0 is still waiting for others, or has stopped"))
	}
	return e.value, e.err
}

// Abort has Meeting.Aborted called on every other rank, and returns once they have been told.
// The word goes through rank 0, so that must not have ended.
func (r *Rendezvous) Abort() {
	if r.config.Rank == 0 {
		r.endJob(nil)
		return
	}
	r.tellLast(noteAbort, "")
	ctx, cancel := context.WithTimeout(r.life, lastWordPatience)
	defer cancel()
	select {
	case <-r.aborted:
	case <-r.events: // rank 0 has ended
	case <-ctx.Done():
	}
}

func (r *Rendezvous) endJob(then func()) {
	r.abort.Do(func() {
		if r.config.Rank == 0 {
			r.tellLast(noteAbort, "")
		}
		close(r.aborted)
		if then != nil {
			then()
		}
	})
}

// Close hangs up on the other ranks, which fails their joining if it is not complete. It may be called again.
func (r *Rendezvous) Close() { r.end() }
