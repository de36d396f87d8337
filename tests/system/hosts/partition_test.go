//go:build system

package hosts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/hosts"
)

func awaitFile(dir, name string) {
	for {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// survive shrinks the world, and then finalizes. Before each step it waits for a file of that name in the directory args[0].
func survive(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		if err := world.Barrier(ctx); err != nil {
			return err
		}
		fmt.Println("joined")
		awaitFile(args[0], "shrink")
		survivors, err := world.Shrink(ctx)
		if err == nil {
			fmt.Printf("rank %d survives among %d\n", world.Rank(), survivors.Size())
			awaitFile(args[0], "finalize")
		} else if errors.Is(err, comm.ErrEvicted) {
			fmt.Printf("rank %d is evicted\n", world.Rank())
		}
		return err
	})
}

// survival is a running job of survive.
type survival struct {
	cluster
	job *harness.Process
	dir string
}

func (s survival) allow(step string) {
	harness.Check(s.t, os.WriteFile(filepath.Join(s.dir, step), nil, 0o600))
}

func startSurvival(t *testing.T, ranks int, on string, timeout time.Duration) survival {
	s := survival{cluster: newCluster(t), dir: t.TempDir()}
	command := s.launch(ranks, harness.Program("survive", s.dir), "--hosts", on, "--keep-going")
	s.job = harness.Start(t, command, fmt.Sprint(jobenv.PeerTimeout, "=", timeout))
	s.job.AwaitOutput("joined", ranks)
	return s
}

// isolate applies a firewall action to all TCP between h1 and the other hosts. The launcher's connections stay.
func (s survival) isolate(action string) {
	first := s.Hosts[0]
	for _, other := range s.Hosts[1:] {
		other.Filter(fmt.Sprintf("ip saddr %s meta l4proto tcp %s", first.Address, action))
	}
	first.Filter(fmt.Sprintf("iifname != lo ip saddr != %s meta l4proto tcp %s", s.Head.Address, action))
}

// finish lets the ranks go on, and checks which of them survive.
func (s survival) finish(survivors, evicted []int) {
	s.t.Helper()
	s.allow("shrink")
	s.allow("finalize")
	var want []string
	for _, rank := range survivors {
		want = append(want, fmt.Sprintf("rank %d survives among %d\n", rank, len(survivors)))
	}
	for _, rank := range evicted {
		want = append(want, fmt.Sprintf("rank %d is evicted\n", rank))
	}
	slices.Sort(want)
	got := s.job.Wait()
	outcomes := slices.Sorted(strings.Lines(strings.ReplaceAll(got.Stdout, "joined\n", "")))
	if !slices.Equal(outcomes, want) || (got.Code == 0) != (evicted == nil) {
		s.t.Errorf("want %q: %+v", want, got)
	}
}

func TestOnlyOneSideOfAPartitionGoesOn(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		hosts, action      string
		survivors, evicted []int
	}{
		"the larger":                     {"h1:2,h2:2,h3", "drop", []int{2, 3, 4}, []int{0, 1}},
		"of two equal ones, rank 0's":    {"h2,h1", "drop", []int{0}, []int{1}},
		"though the firewall sends ICMP": {"h2,h1:3,h3:3", "reject", []int{0, 4, 5, 6}, []int{1, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSurvival(t, len(test.survivors)+len(test.evicted), test.hosts, 2*time.Second)
			s.isolate(test.action)
			s.finish(test.survivors, test.evicted)
		})
	}
}

// Rank 1 keeps hearing rank 0 while rank 0 hears nothing, so rank 1 finds rank 0's port closed without any earlier silence.
func TestARankThatWasEvictedInAOneWayOutageDoesNotGoOn(t *testing.T) {
	t.Parallel()
	s := startSurvival(t, 2, "h1,h2", time.Second)
	s.Hosts[0].Filter(fmt.Sprintf("ip saddr %s meta l4proto tcp drop", s.Hosts[1].Address))
	s.allow("finalize")
	s.allow("shrink")
	s.job.AwaitOutput("rank 0 survives", 1)
	s.Hosts[0].Filter()
	s.finish([]int{0}, []int{1})
}

// Rank 1 concludes that rank 0 has crashed, and tells rank 0 of its eviction once the firewall lets connections through again.
func TestARankForWhichAFirewallSentResetsIsEvicted(t *testing.T) {
	t.Parallel()
	s := startSurvival(t, 2, "h1,h2", time.Minute)
	s.Hosts[0].Filter(fmt.Sprintf("ip saddr %s meta l4proto tcp reject with tcp reset", s.Hosts[1].Address))
	s.allow("shrink")
	s.job.AwaitOutput("rank 1 survives", 1)
	s.Hosts[0].Filter("tcp flags & rst != 0 drop") // so that the old connection tells rank 0 nothing
	s.job.AwaitOutput("rank 0 is evicted", 1)
	s.finish([]int{1}, []int{0})
}

// TCP retransmits a lost ping after 3.1 s, during the outage, and then after 6.3 s, too late. Only a probe can save the peer.
func TestAnOutageShorterThanTheTimeoutEvictsNobody(t *testing.T) {
	t.Parallel()
	const timeout, outage = 7 * time.Second, 4500 * time.Millisecond
	s := startSurvival(t, 2, "h1,h2", timeout)
	s.Head.IP("link set h1 nomaster")
	time.Sleep(outage)
	s.Head.IP("link set h1 master " + hosts.Device)
	s.finish([]int{0, 1}, nil)
}

func TestAConnectionThatAFirewallHasForgottenEvictsOneRank(t *testing.T) {
	t.Parallel()
	s := startSurvival(t, 2, "h1,h2", 2*time.Second)
	sockets := harness.Succeed(t, s.Hosts[0].Command("ss", "--tcp", "--numeric", "--no-header", "state", "established", "dst", s.Hosts[1].Address))
	const ownAddress, peerAddress = 2, 3
	fields := strings.Fields(sockets.Stdout)
	_, ownPort, _ := strings.Cut(fields[ownAddress], ":")
	_, peerPort, _ := strings.Cut(fields[peerAddress], ":")
	s.Hosts[0].Filter(fmt.Sprintf("tcp sport %s tcp dport %s drop", peerPort, ownPort))
	s.finish([]int{0}, []int{1})
}
