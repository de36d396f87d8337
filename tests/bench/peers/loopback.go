package main

import (
	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// loopbackBytes returns how much the loopback interface of this network namespace has carried.
func loopbackBytes() (int, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	interfaces, err := self.NetDev()
	return int(interfaces["lo"].RxBytes), err
}

// usedItsLink reports whether the bytes that loopback carried during the steps fit the link that the row names.
func (r *row) usedItsLink(steps, carried int) bool {
	const (
		packetHeaders = 52
		background    = 256 * size.KiB // for the barriers around the timings, heartbeats and launchers
	)
	switch {
	case r.operation.traffic == noPayload:
		return true
	case r.operation.traffic == betweenNodes && r.nodes > 1:
		return carried >= steps*max(r.bytes, 1)
	case r.operation.traffic == facesBetweenNodes && r.nodes > 1:
		return carried >= steps*packetHeaders
	}
	return carried < background+steps*max(r.bytes/2, packetHeaders)
}
