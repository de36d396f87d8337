package transport

import (
	"os"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/status"
)

// publisher keeps the rank's status page up to date.
type publisher struct {
	page   *status.Writer
	latest status.Rank
}

func newPublisher(page *status.Writer, config Config) publisher {
	return publisher{page, status.Rank{
		Rank: config.Rank, Size: config.Size, PID: os.Getpid(), Budget: config.RecvBudget, LastTraffic: time.Now(),
		Stalled: make([]int, 0, status.MaxStalled), Waits: make([]status.Wait, 0, status.MaxWaits),
	}}
}

func (e *Endpoint) publish() {
	r := &e.publisher.latest
	sent, received := r.Sent, r.Received
	if e.machine.Report(r); r.Sent != sent || r.Received != received {
		r.LastTraffic = time.Now()
	}
	e.publisher.page.Write(r)
}

// NameCalls makes the rank's status show an operation on a protocol's channel as the call that name gives for its tag,
// and not as a send or receive. It leaves out those that get "". Name must be quick, and must not call the endpoint.
func (c *Channel) NameCalls(name func(tag int) string) {
	c.endpoint.lock()
	defer c.endpoint.unlock()
	c.channel.SetNamer(name)
}
