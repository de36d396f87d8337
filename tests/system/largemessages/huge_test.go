//go:build system

// Package largemessages has the tests of large messages that cost too much for go test ./...:
// they need 6 GiB of memory, or keep a CPU busy for seconds.
package largemessages

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

func TestMain(m *testing.M) { harness.Main(m, workload.Programs) }

// relay passes one message from rank 0 through every other rank and back. It reports the checksums before and after.
var relay = workload.Define("relay", func(ctx context.Context, world *comm.Comm, length int) (sums [2]uint32, err error) {
	buf, next := make([]byte, length), (world.Rank()+1)%world.Size()
	if world.Rank() == 0 {
		for i := 0; i+8 <= length; i += 8 {
			binary.LittleEndian.PutUint64(buf[i:], uint64(i)*0x9e3779b97f4a7c15)
		}
		buf[length-1] = 42
		sums[0] = crc32.ChecksumIEEE(buf)
		if err := comm.Send(ctx, world, buf, next, 0); err != nil {
			return sums, err
		}
		clear(buf)
	}
	status, err := comm.Recv(ctx, world, buf, comm.AnySource, 0)
	switch {
	case err != nil:
	case status.Count != length:
		err = fmt.Errorf("got %d bytes of %d", status.Count, length)
	case world.Rank() == 0:
		sums[1] = crc32.ChecksumIEEE(buf)
	default:
		err = comm.Send(ctx, world, buf, next, 0)
	}
	return sums, err
})

func TestMessagePast2GiBKeepsItsChecksum(t *testing.T) {
	for _, job := range []workload.Job{{Links: workload.Shm, Ranks: 2}, {Links: workload.TCP, Ranks: 2}} {
		t.Run(string(job.Links), func(t *testing.T) {
			if sums := relay.Run(t, job, 1<<31+1); sums[0] != sums[1] {
				t.Errorf("sent %08x, and got back %08x", sums[0], sums[1])
			}
		})
	}
}
