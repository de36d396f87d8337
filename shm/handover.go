package shm

import (
	"context"
	"crypto/rand"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
)

// ErrGone is what [Fetch] returns if the offer was closed, or its process has died.
var ErrGone = fdpass.ErrGone

// Offer hands a segment to every process of this user, in this network namespace, that knows its address.
type Offer struct {
	address string
	server  *fdpass.Server
}

// Offer starts handing the segment out, in the background. Close the offer before the segment.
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

// Close ends the offer. Those who have fetched the segment keep it. If the offer had ended early, the error says why.
func (o *Offer) Close() error { return o.server.Close() }

// Fetch gets the segment that another process of this user offers at an address.
func Fetch(ctx context.Context, address string) (*Segment, error) {
	path, files, err := fdpass.Fetch(ctx, address, 1)
	if err != nil {
		return nil, err
	}
	return FromFile(files[0], string(path))
}
