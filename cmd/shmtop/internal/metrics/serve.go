package metrics

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
)

// DefaultAddress is on loopback, since the metrics name every user's jobs.
const DefaultAddress = loopback + ":9758"

const (
	loopback      = "127.0.0.1"
	maxScrapes    = 16
	clientTimeout = time.Minute
)

// cache holds the latest reading. It takes a new one only at a scrape, and no more often than the sampler allows.
type cache struct {
	sampler *sampler.Sampler

	mutex   sync.Mutex
	latest  sampler.Reading
	expires time.Time
}

func (c *cache) read() sampler.Reading {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if now := time.Now(); now.After(c.expires) {
		c.latest = c.sampler.Read()
		c.expires = now.Add(c.latest.Interval)
	}
	return c.latest
}

// Serve answers scrapes until ctx is done. address is HOST:PORT, or just a port on loopback. Serve prints its URL to
// log.
func Serve(ctx context.Context, address string, s *sampler.Sampler, log io.Writer) error {
	if address == "" { // net.Listen would listen on every interface
		return errors.New("the address to listen on is empty: give HOST:PORT or a port")
	}
	if _, err := strconv.Atoi(address); err == nil {
		address = net.JoinHostPort(loopback, address)
	}
	readings := &cache{sampler: s}
	if err := readings.read().Err; err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	routes.Handle("GET /metrics", promhttp.HandlerFor(collector(readings.read).registry(),
		promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{Handler: routes, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintf(log, "shmtop: serving http://%s/metrics\n", listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
