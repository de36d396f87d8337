package metrics

import (
	"errors"
	"net"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Export answers scrapes of one metric in the background, for as long as the process lives. address is as for [Serve].
// It returns the URL of the metrics.
func Export(address string, metric prometheus.Collector) (string, error) {
	if address == "" {
		return "", errors.New("the address to listen on is empty: give HOST:PORT or a port")
	}
	if _, err := strconv.Atoi(address); err == nil {
		address = net.JoinHostPort(loopback, address)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metric)
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	server := &http.Server{Handler: routes, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout}
	go func() { _ = server.Serve(listener) }() // Prometheus reports a target that stops answering
	return "http://" + listener.Addr().String() + "/metrics", nil
}
