package messages

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/messages/workload"
)

// countPorts reports the TCP and UDP sockets of the ranks and the launcher. It looks up a name if asked to.
var countPorts = workload.Define("count-ports", func(ctx context.Context, world *comm.Comm, lookUp bool) (int, error) {
	if lookUp {
		refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }
		_, _ = (&net.Resolver{PreferGo: true, Dial: refuse}).LookupHost(ctx, "localhost")
	}
	self, err := procfs.Self()
	if err := errors.Join(err, world.Barrier(ctx)); err != nil {
		return 0, err
	}
	var open []string
	for _, p := range append(workload.Launcher(), self) {
		targets, err := p.FileDescriptorTargets()
		if err != nil {
			return 0, err
		}
		open = append(open, targets...)
	}
	count := []int{0}
	for _, protocol := range []string{"tcp", "tcp6", "udp", "udp6"} {
		table, _ := os.ReadFile("/proc/net/" + protocol) // absent without IPv6
		for line := range strings.Lines(string(table)) {
			const inodeColumn = 9
			if slices.Contains(open, fmt.Sprintf("socket:[%s]", strings.Fields(line)[inodeColumn])) {
				count[0]++
			}
		}
	}
	err = comm.Allreduce(ctx, world, count, count, comm.Sum)
	return count[0], err
})

// With this setting Go prints a line for each name that it looks up.
const traceLookups = "GODEBUG=netdns=2"

func TestOnlySeveralNodesOpenPortsAndNoneLooksUpAName(t *testing.T) {
	onAllLinks(t, 3, func(t *testing.T, job workload.Job) {
		job.Env = []string{traceLookups}
		got := countPorts.Start(t, job, false).Wait()
		if strings.Contains(got.Stderr, "LookupOrder") {
			t.Errorf("a name was looked up:\n%s", got.Stderr)
		}
		if ports := countPorts.Report(t, got, ""); (ports == 0) != (job.Links == workload.Shm) {
			t.Errorf("%d network sockets", ports)
		}
	})
}

func TestALookupWouldBeSeen(t *testing.T) {
	t.Parallel()
	got := countPorts.Start(t, workload.Job{Ranks: 1, Env: []string{traceLookups}}, true).Wait()
	if !strings.Contains(got.Stderr, "LookupOrder") {
		t.Errorf("%+v", got)
	}
}
