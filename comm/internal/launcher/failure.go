package launcher

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

// maxReportsPerSecond spares launch a report from every rank about every other.
const maxReportsPerSecond = 8

// reporter passes a rank's peer errors on to launch, each at most once a second.
type reporter struct {
	mu    sync.Mutex
	since time.Time
	sent  map[pmi.PeerError]bool // since then
}

func (r *reporter) report(client *pmi.Client, e pmi.PeerError) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > time.Second {
		r.since, r.sent = time.Now(), map[pmi.PeerError]bool{}
	}
	if !r.sent[e] && len(r.sent) < maxReportsPerSecond {
		r.sent[e] = true
		client.Report(e)
	}
}

// PrintFailure shows why a rank fails, before its launcher can kill it for the failures that follow.
func PrintFailure(rank int, cause error) {
	fmt.Fprintf(os.Stderr, "rank %d fails: %v\n", rank, cause)
}
