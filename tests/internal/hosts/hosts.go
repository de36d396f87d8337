// Package hosts gives a test a small cluster on this machine: network namespaces on one bridge, each with an sshd.
// It needs root, and changes nothing in the machine's own network.
package hosts

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

const (
	// Device is each host's interface to the bridge.
	Device = "eth0"
	// Subnet holds the address of every host.
	Subnet = "10.77.0.0/24"
	// Vacant is an address in Subnet that no host has.
	Vacant = "10.77.0.200"
)

// Cluster is some hosts that share this machine's files and process ids.
type Cluster struct {
	// Head has the bridge, and no sshd. It is where a launcher runs.
	Head  *Host
	Hosts []*Host
	// SSH is the command line that logs in from any host to one of Hosts, by its name or address.
	SSH string
}

// Host is a network namespace with a host name.
type Host struct {
	Name, Address string

	t         testing.TB
	namespace string
	holder    int // the process that keeps the namespace
	sshd      int
}

// New starts hosts named h1, h2 and so on. All that runs on them is killed when the test ends.
func New(t testing.TB, count int) *Cluster {
	t.Helper()
	dir := t.TempDir()
	c := &Cluster{Head: newHost(t, "head", "10.77.0.254"), SSH: "ssh -F " + filepath.Join(dir, "ssh_config")}
	c.Head.IP("link add "+Device+" type bridge", "address add "+c.Head.Address+"/24 dev "+Device, "link set "+Device+" up")
	for i := 1; i <= count; i++ {
		h := newHost(t, fmt.Sprint("h", i), fmt.Sprint("10.77.0.", i))
		c.Head.IP(fmt.Sprintf("link add %s type veth peer name %s netns %d", h.Name, Device, h.holder),
			"link set "+h.Name+" master "+Device+" up")
		h.IP("address add "+h.Address+"/24 dev "+Device, "link set "+Device+" up")
		c.Hosts = append(c.Hosts, h)
	}
	c.configureSSH(t, dir)
	for _, h := range c.Hosts {
		sshd := harness.Start(t, h.Command("setpriv", "--pdeathsig", "KILL", "/usr/sbin/sshd", "-D", "-e", "-f", filepath.Join(dir, "sshd_config")))
		h.sshd = sshd.Pid
		harness.Eventually(t, "sshd answers", func() bool { return sshd.Stderr() != "" })
		if !strings.Contains(sshd.Stderr(), "Server listening") {
			t.Fatalf("sshd: %s", sshd.Stderr())
		}
	}
	return c
}

func newHost(t testing.TB, name, address string) *Host {
	t.Helper()
	// The process that holds the namespace waits on its standard input, so it ends even if the test is killed.
	holder := harness.Start(t, []string{"unshare", "--net", "--uts", "sh", "-c", `hostname "$0" && echo ready && exec cat`, name})
	holder.AwaitOutput("ready", 1)
	h := &Host{Name: name, Address: address, t: t, holder: holder.Pid, namespace: namespaceOf(holder.Pid)}
	if h.namespace == "" || h.namespace == namespaceOf(os.Getpid()) {
		t.Fatalf("%s has no network namespace of its own", name)
	}
	t.Cleanup(func() {
		for _, pid := range h.Processes() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	h.IP("link set lo up")
	return h
}

func (c *Cluster) configureSSH(t testing.TB, dir string) {
	t.Helper()
	key := filepath.Join(dir, "key") // both the host key and the user's key
	harness.Succeed(t, []string{"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key})
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		t.Fatal(err)
	}
	var names strings.Builder
	for _, h := range c.Hosts {
		fmt.Fprintf(&names, "Host %s\nHostName %s\n", h.Name, h.Address)
	}
	// The default key exchange takes a tenth of a second.
	const common = "KexAlgorithms curve25519-sha256\n"
	for name, text := range map[string]string{
		"known_hosts": "* " + string(public),
		"ssh_config": common + fmt.Sprintf("IdentityFile %s\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile %s/known_hosts\n%s",
			key, dir, &names),
		"sshd_config": common + fmt.Sprintf("HostKey %[1]s\nAuthorizedKeysFile %[1]s.pub\nAuthenticationMethods publickey\n", key) +
			"StrictModes no\nPermitUserRC no\nPidFile none\nSetEnv HOME=" + dir + "\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.MkdirAll("/run/sshd", 0o755); err != nil { // sshd's empty root, which its service would make
		t.Fatal(err)
	}
}

// Names returns the hosts as a list for --hosts.
func (c *Cluster) Names() string {
	var names []string
	for _, h := range c.Hosts {
		names = append(names, h.Name)
	}
	return strings.Join(names, ",")
}

// AwaitIdle waits until nothing runs on any host but its sshd.
func (c *Cluster) AwaitIdle(t testing.TB) {
	t.Helper()
	for _, h := range append([]*Host{c.Head}, c.Hosts...) {
		harness.Eventually(t, "nothing is left running on "+h.Name, func() bool { return len(h.Processes()) == 0 })
	}
}

// Command returns the command line that runs a command on the host, as the same process and without ssh.
func (h *Host) Command(command ...string) []string {
	return append([]string{"nsenter", "--target", strconv.Itoa(h.holder), "--net", "--uts", "--"}, command...)
}

// IP runs commands of ip(8) on the host, such as "link set eth0 down".
func (h *Host) IP(commands ...string) {
	h.t.Helper()
	for _, command := range commands {
		harness.Succeed(h.t, h.Command(append([]string{"ip"}, strings.Fields(command)...)...))
	}
}

// Filter applies nftables rules, such as "ip saddr 10.77.0.2 drop", to the packets that reach the host.
// They replace the earlier ones.
func (h *Host) Filter(rules ...string) {
	h.t.Helper()
	harness.Succeed(h.t, h.Command("nft", "flush ruleset; table inet test { chain input { type filter hook input priority 0; "+
		strings.Join(append(rules, ""), "; ")+" }; }"))
}

// Processes returns what runs on the host, apart from its sshd.
func (h *Host) Processes() []int {
	entries, _ := os.ReadDir("/proc")
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != h.holder && pid != h.sshd && namespaceOf(pid) == h.namespace {
			pids = append(pids, pid)
		}
	}
	return pids
}

func namespaceOf(pid int) string {
	namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
	return namespace
}
