package pmi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
)

// maxAbortMessage keeps an abort within one line even when every byte is escaped.
const maxAbortMessage = 320

var (
	errClosed  = errors.New("the connection to the launcher is closed")
	errLost    = errors.New("the launcher closed the connection")
	errRefused = errors.New("the launcher refused") // a well-formed reply that reports a failure

	// joined is set once this process has taken the launcher's descriptor, whose number may be reused afterwards.
	joined atomic.Bool
)

// Client is a rank's connection to its launcher. It is safe for concurrent use, and sends one request at a time.
// A request that is cancelled in flight leaves its reply unread, so every later request fails.
type Client struct {
	Rank, Size int

	socket  *os.File
	kvsName string // names the job's key-value store
	closed  atomic.Bool

	takesPeerErrors bool

	semaphore chan struct{} // a lock that a context can interrupt; held during a request, and guards the fields below
	replies   *bufio.Reader
	fatalErr  error
}

// FromEnv joins the job that the environment describes. It returns nil, nil if no launcher offers PMI-1.
// A process can join once.
func FromEnv() (*Client, error) {
	if os.Getenv(FDVariable) == "" {
		return nil, nil
	}
	fd, errFD := readNumber(FDVariable)
	rank, errRank := readNumber(RankVariable)
	size, errSize := readNumber(SizeVariable)
	if err := errors.Join(errFD, errRank, errSize); err != nil {
		return nil, err
	}
	if rank >= size {
		return nil, fmt.Errorf("%s=%d is not below %s=%d", RankVariable, rank, SizeVariable, size)
	}
	if joined.Swap(true) {
		return nil, errors.New("this process has already joined its job, and can do so only once")
	}
	c, err := connect(fd, rank, size)
	if err != nil && !errors.Is(err, errHandshake) {
		joined.Store(false) // connect has not used the descriptor, so the process may try again
	}
	return c, err
}

func readNumber(variable string) (int, error) {
	n, err := strconv.ParseUint(os.Getenv(variable), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, but a launcher must set it to a number", variable, os.Getenv(variable))
	}
	return int(n), nil
}

var errHandshake = errors.New("cannot join the job")

// connect takes over the socket fd and sends the init request.
func connect(fd, rank, size int) (*Client, error) {
	if _, err := unix.Getpeername(fd); err != nil {
		return nil, fmt.Errorf("%s=%d is not the launcher's socket (%w): a wrapper closed it, or this process is "+
			"the child of a rank; unset %[1]s to run it on its own", FDVariable, fd, err)
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, fmt.Errorf("%s=%d: %w", FDVariable, fd, err)
	}
	c := &Client{Rank: rank, Size: size, socket: os.NewFile(uintptr(fd), "PMI socket"), semaphore: make(chan struct{}, 1)}
	c.replies = bufio.NewReaderSize(c.socket, MaxLine)

	// Slurm and Hydra parse this line by position, so its words must keep their order.
	ctx := context.Background()
	reply, err := c.call(ctx, "cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")
	if err == nil {
		c.takesPeerErrors = reply[peerErrorKey] != ""
		reply, err = c.call(ctx, "cmd=get_my_kvsname", "my_kvsname")
	}
	if err != nil {
		_ = c.socket.Close()
		return nil, fmt.Errorf("%w as rank %d (only one program can join as each rank): %w", errHandshake, rank, err)
	}
	c.kvsName = reply["kvsname"]
	return c, nil
}

// Barrier waits until every rank has called it. Get can then read every value that was put before the barrier.
func (c *Client) Barrier(ctx context.Context) error {
	if _, err := c.call(ctx, "cmd=barrier_in", "barrier_out"); err != nil {
		return fmt.Errorf("PMI barrier: %w", err)
	}
	return nil
}

// Finalize tells the launcher that this rank ends normally, and closes the client.
func (c *Client) Finalize(ctx context.Context) error {
	if _, err := c.call(ctx, "cmd=finalize", "finalize_ack"); err != nil {
		_ = c.Close()
		return fmt.Errorf("PMI finalize: %w", err)
	}
	if c.closed.Swap(true) {
		return nil
	}
	return c.socket.Close()
}

// Abort asks the launcher to end the whole job with the given status. It returns at once, even while
// another goroutine waits in Barrier; the caller should then exit. Only launch shows the message.
func (c *Client) Abort(code int, message string) {
	line := fmt.Sprintf("cmd=abort exitcode=%d", code)
	if message != "" {
		line += " message=" + url.QueryEscape(strings.ToValidUTF8(message[:min(len(message), maxAbortMessage)], ""))
	}
	_, _ = c.socket.WriteString(line + "\n") // with the launcher gone, the job is ending anyway
}

// Close disconnects. Without an earlier Finalize, that tells the launcher that this rank has failed.
// Close makes waiting requests fail, and may be called more than once.
func (c *Client) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	// A shell wrapper holds the socket too, so closing our descriptor alone would go unnoticed.
	_ = fdpass.Control(c.socket, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) })
	return c.socket.Close()
}

// call sends one request and returns its reply, whose command must be want.
func (c *Client) call(ctx context.Context, request, want string) (message, error) {
	select {
	case c.semaphore <- struct{}{}:
		defer func() { <-c.semaphore }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.fatalErr != nil {
		return nil, c.fatalErr
	}
	line, err := c.roundTrip(ctx, request)
	reply := parse(line)
	if err == nil && reply["cmd"] != want {
		err = fmt.Errorf("the launcher answered %q where %s was due", line, want)
	}
	if err != nil {
		c.fatalErr = fmt.Errorf("an earlier request failed: %s", err.Error())
		return nil, err
	}
	if reply.failed() {
		return nil, fmt.Errorf("%w: %q", errRefused, line)
	}
	return reply, nil
}

// roundTrip writes a request and reads one line. The caller holds c.semaphore.
func (c *Client) roundTrip(ctx context.Context, request string) (string, error) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.socket.SetReadDeadline(time.Now())
		close(interrupted)
	})
	defer func() {
		if !stop() {
			<-interrupted
			_ = c.socket.SetReadDeadline(time.Time{})
		}
	}()

	var line []byte
	_, err := c.socket.WriteString(request + "\n") // a single write, because Slurm expects the whole line in a single read
	if err == nil {
		line, err = c.replies.ReadSlice('\n')
	}
	switch {
	case err == nil:
		return strings.TrimSpace(string(line)), nil
	case c.closed.Load():
		return "", errClosed
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "", ctx.Err()
	case errors.Is(err, io.EOF), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		return "", errLost
	}
	return "", err
}
