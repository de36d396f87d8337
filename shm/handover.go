package shm

import (
	"context"
	"crypto/rand"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
)

// ErrGone is what [Fetch] returns if the offer was closed, or its process has died.
var ErrGone = fdpass.ErrGone

// Offer passes a segment's descriptor to any process that knows the offer's address, belongs to the same user, and is
// in the same network namespace.
type Offer struct {
	address string
	server  *fdpass.Server
}

// Offer starts serving the segment in the background. Close the offer before the segment.
func (s *Segment) Offer() (*Offer, error) {
	address := rand.Text()
	listener, err := fdpass.Listen(address)
	if err != nil {
		return nil, err
	}
	return &Offer{address, fdpass.Serve(listener, []byte(s.Path()), s.file)}, nil
}

// Address returns the short, random text that [Fetch] needs.
func (o *Offer) Address() string { return o.address }

// Close ends the offer. Processes that have fetched the segment keep it. If the offer had ended early, the error says
// why.
func (o *Offer) Close() error { return o.server.Close() }

// Fetch gets the segment that another process of this user offers at an address.
func Fetch(ctx context.Context, address string) (*Segment, error) {
	path, files, err := fdpass.Fetch(ctx, address, 1)
	if err != nil {
		return nil, err
	}
	return FromFile(files[0], string(path))
}
