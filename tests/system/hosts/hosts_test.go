//go:build system

// Package hosts runs jobs over ssh, on hosts that are network namespaces.
package hosts

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/internal/hosts"
	"github.com/onecopy-hpc/onecopy/tests/internal/smoketest"
)

func TestMain(m *testing.M) {
	programs := smoketest.Programs()
	programs["arguments"] = func(args []string) error {
		_, err := fmt.Printf("%q\n", args)
		return err
	}
	programs["survive"] = survive
	harness.Main(m, programs)
}

// cluster is three hosts, on which a test must leave nothing running.
type cluster struct {
	*hosts.Cluster
	t *testing.T
}

func newCluster(t *testing.T) cluster {
	c := cluster{hosts.New(t, 3), t}
	t.Cleanup(func() {
		if !t.Failed() {
			c.AwaitIdle(t)
		}
	})
	return c
}

// launch returns the command line that starts n ranks from the head, by default on all hosts.
func (c cluster) launch(n int, command []string, flags ...string) []string {
	if !slices.Contains(flags, "--hosts") && !slices.Contains(flags, "--hostfile") {
		flags = append(flags, "--hosts", c.Names())
	}
	return c.Head.Command(harness.Launch(c.t, n, command, append(flags, "--ssh", c.SSH)...)...)
}

func (c cluster) census(flags ...string) {
	c.t.Helper()
	if got := harness.Succeed(c.t, c.launch(6, harness.Program("census"), flags...)); got.Stdout != strings.Repeat(smoketest.Census(6, 2), 6) {
		c.t.Errorf("%+v", got)
	}
}

func TestHeatGivesTheSameResultAsOnOneRank(t *testing.T) {
	c := newCluster(t)
	heat := []string{harness.Binary(t, "examples/heat"), "-size", "200", "-steps", "100"}
	hostfile := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(hostfile, []byte("h[1-2] slots=2\r\nh3:3\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	checksum := regexp.MustCompile(`checksum \w+`)
	alone, spread := harness.Succeed(t, heat), harness.Succeed(t, c.launch(7, heat, "--hostfile", hostfile))
	if want := checksum.FindString(alone.Stdout); want == "" || checksum.FindString(spread.Stdout) != want {
		t.Errorf("alone %+v, on three hosts %+v", alone, spread)
	}
}

func TestRanksRunOnTheirHosts(t *testing.T) {
	c := newCluster(t)
	got := harness.Succeed(t, c.launch(4, []string{"sh", "-c", "echo $PMI_RANK $(hostname) $(pwd) $WORD"}, "--hosts", "h3,h1:2,h2"), "WORD=passed")
	dir, _ := os.Getwd()
	want := fmt.Sprintf("0 h3 %[1]s passed\n1 h1 %[1]s passed\n2 h1 %[1]s passed\n3 h2 %[1]s passed\n", dir)
	if strings.Join(slices.Sorted(strings.Lines(got.Stdout)), "") != want {
		t.Errorf("%+v", got)
	}
}

func TestAwkwardArgumentsArriveUnchanged(t *testing.T) {
	args := []string{"", "two words", `it's "quoted"`, "$HOME `id` $(id)", "a;b|c&", "*", "~", `back\slash`, "line\nbreak", "\xff\xfe", "-n", "--"}
	got := harness.Succeed(t, newCluster(t).launch(3, harness.Program("arguments", args...)))
	if got.Stdout != strings.Repeat(fmt.Sprintf("%q\n", args), 3) {
		t.Errorf("%+v", got)
	}
}

func TestInputReachesARemoteRankZero(t *testing.T) {
	input := make([]byte, 10<<20)
	_, _ = rand.Read(input)
	p := harness.Start(t, newCluster(t).launch(3, []string{"sha256sum"}))
	go func() {
		_, _ = p.Stdin.Write(input)
		_ = p.Stdin.Close()
	}()
	got := p.Wait()
	count := func(data []byte) int { return strings.Count(got.Stdout, fmt.Sprintf("%x", sha256.Sum256(data))) }
	if got.Code != 0 || count(input) != 1 || count(nil) != 2 {
		t.Errorf("%+v", got)
	}
}

func TestABridgeWithOneAddressOnEveryHostDoesNoHarm(t *testing.T) {
	c := newCluster(t)
	for _, h := range c.Hosts {
		// The second duplicate address is on the ordinary device, where it is listed before the real address.
		h.IP("link add docker0 type bridge", "address add 172.17.0.1/16 dev docker0", "link set docker0 up",
			"address flush dev "+hosts.Device, "address add 192.168.9.1/32 dev "+hosts.Device, "address add "+h.Address+"/24 dev "+hosts.Device)
	}
	c.census()
	c.census("--port-range", "7000-7001") // a rank that dials the shared address reaches a rank of its own host
}

func TestThePortRangeIsAllThatAFirewallMustOpen(t *testing.T) {
	c := newCluster(t)
	for _, h := range append(c.Hosts, c.Head) {
		h.Filter("tcp flags syn / syn,ack tcp dport != { 22, 7000-7001 } reject with tcp reset")
	}
	c.census("--port-range", "7000-7001", "--interface", hosts.Subnet)
	if got := harness.Run(t, c.launch(6, harness.Program("census"))); got.Code == 0 {
		t.Errorf("the firewall lets other ports through: %+v", got)
	}
}

func TestAFailureToStartIsNamed(t *testing.T) {
	c := newCluster(t)
	c.Head.IP("route add unreachable " + hosts.Vacant)
	for want, command := range map[string][]string{
		hosts.Vacant:       c.launch(3, harness.Program("hold"), "--hosts", "h1,h2,"+hosts.Vacant),
		"/no/such/program": c.launch(3, []string{"/no/such/program"}),
		"h2":               c.launch(3, append([]string{"sh", "-c", `[ $PMI_RANK = 1 ] && exit 3; exec "$@"`, "sh"}, harness.Program("hold")...)),
	} {
		if got := harness.Run(t, command); got.Code == 0 || !strings.Contains(got.Stderr, want) {
			t.Errorf("want %s named: %+v", want, got)
		}
		c.AwaitIdle(t)
	}
}

func TestLosingTheLauncherEndsTheRanks(t *testing.T) {
	c := newCluster(t)
	p := harness.Start(t, c.launch(6, harness.Program("hold")))
	p.AwaitOutput("pid", 6)
	p.Signal(syscall.SIGKILL)
	c.AwaitIdle(t)
}

func TestLosingAnAgentEndsTheRanks(t *testing.T) {
	c := newCluster(t)
	launch := harness.Binary(t, "cmd/launch")
	p := harness.Start(t, c.launch(6, harness.Program("hold")))
	p.AwaitOutput("pid", 6)
	// The agent is the process of launch that a rank has as its parent.
	agent := 0
	for _, pid := range c.Hosts[1].Processes() {
		if stat, err := statOf(pid); err == nil && executable(pid) == harness.Program("hold")[0] && executable(stat.PPID) == launch {
			agent = stat.PPID
		}
	}
	if agent == 0 {
		t.Fatal("h2 has no agent")
	}
	if err := syscall.Kill(agent, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	if got := p.Wait(); got.Code == 0 || !strings.Contains(got.Stderr, "h2") {
		t.Errorf("%+v", got)
	}
	c.AwaitIdle(t)
}

func statOf(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

func executable(pid int) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return path
}

func TestAnMPICHProgramRunsAcrossHosts(t *testing.T) {
	program, gate := filepath.Join(t.TempDir(), "sum"), filepath.Join(t.TempDir(), "gate")
	harness.Succeed(t, []string{"mpicc.mpich", "-o", program, "testdata/sum.c"})
	p := harness.Start(t, newCluster(t).launch(3, []string{program, gate}), "UCX_TLS=self,tcp", "UCX_NET_DEVICES="+hosts.Device)
	p.AwaitOutput("sum", 3)
	if err := os.WriteFile(gate, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if got := p.Wait(); got.Code != 0 || got.Stdout != strings.Repeat("sum 3, 1 on this node\n", 3) {
		t.Errorf("%+v", got)
	}
}

func TestRanksOfMpirunJoinAcrossHosts(t *testing.T) {
	c := newCluster(t)
	// Each daemon needs a directory of its own, as it would have on a real host.
	agent := filepath.Join(t.TempDir(), "agent")
	script := fmt.Sprintf("#!/bin/sh\nhost=$1; shift\nexec %s $host \"export TMPDIR=%s/$host; mkdir \\$TMPDIR; $*\"\n", c.SSH, filepath.Dir(agent))
	if err := os.WriteFile(agent, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	mpirun := []string{
		"mpirun.openmpi", "--allow-run-as-root", "--mca", "plm_rsh_agent", agent, "--mca", "plm_rsh_no_tree_spawn", "1",
		"--mca", "if_base_do_not_resolve", "1", "--bind-to", "none", "--host", "h1:2,h2:2,h3:2", "-x", jobenv.RendezvousDir + "=" + t.TempDir(),
	}
	got := harness.Succeed(t, c.Head.Command(append(mpirun, harness.Program("census")...)...))
	if got.Stdout != strings.Repeat(smoketest.Census(6, 2), 6) {
		t.Errorf("%+v", got)
	}
}
