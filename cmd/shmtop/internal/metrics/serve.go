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

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/recorder"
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
// log. If jobs is not nil, Serve runs it once the port is bound, and returns only when it has saved its records.
func Serve(ctx context.Context, address string, s *sampler.Sampler, jobs *recorder.Recorder, log io.Writer) error {
	listener, err := listen(address)
	if err != nil {
		return err
	}
	defer listener.Close()
	readings := &cache{sampler: s}
	if err := readings.read().Err; err != nil {
		return err
	}
	var recording sync.WaitGroup
	defer recording.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if jobs != nil {
		recording.Go(func() { jobs.Run(ctx) })
	}
	server := newServer(collector{readings.read, jobs})
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	fmt.Fprintln(log, "shmtop: serving", urlOf(listener))
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Export answers scrapes of one metric in the background, for as long as the process lives. address is as for [Serve].
// It returns the URL of the metrics.
func Export(address string, metric prometheus.Collector) (string, error) {
	listener, err := listen(address)
	if err != nil {
		return "", err
	}
	go func() { _ = newServer(metric).Serve(listener) }() // Prometheus reports a target that stops answering
	return urlOf(listener), nil
}

func listen(address string) (net.Listener, error) {
	if address == "" { // net.Listen would listen on every interface
		return nil, errors.New("the address to listen on is empty: give HOST:PORT or a port")
	}
	if _, err := strconv.Atoi(address); err == nil {
		address = net.JoinHostPort(loopback, address)
	}
	return net.Listen("tcp", address)
}

func urlOf(listener net.Listener) string { return "http://" + listener.Addr().String() + "/metrics" }

func newServer(metrics prometheus.Collector) *http.Server {
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	routes.Handle("GET /metrics", promhttp.HandlerFor(registryOf(metrics), promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	return &http.Server{Handler: routes, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout}
}
