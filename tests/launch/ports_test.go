package launch

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/tests/launch/results"
)

// listeners returns the TCP ports on which the marked processes listen.
func (m marker) listeners(t *testing.T) (ports []uint64) {
	t.Helper()
	var held []string
	for _, stat := range m.processes(t) {
		if p, err := procfs.NewProc(stat.PID); err == nil {
			targets, _ := p.FileDescriptorTargets()
			held = append(held, targets...)
		}
	}
	fs, err := procfs.NewDefaultFS()
	harness.Check(t, err)
	v4, err := fs.NetTCP() //nolint:staticcheck // netlink is only faster
	harness.Check(t, err)
	v6, _ := fs.NetTCP6() //nolint:staticcheck // likewise; a kernel may lack IPv6
	for _, socket := range append(v4, v6...) {
		if socket.St == unix.BPF_TCP_LISTEN && slices.Contains(held, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			ports = append(ports, socket.LocalPort)
		}
	}
	return ports
}

func TestPortRangeCoversEveryListenerAndJunkDoesNoHarm(t *testing.T) {
	t.Parallel()
	const first, last, lines = 23500, 23599, 500
	m := newMarker(t)
	command := harness.Launch(t, 3, results.Command(lines), hosts("a:2,b", login, "--port-range", fmt.Sprint(first, "-", last))...)
	p := harness.Start(t, piped(`exec 7<&0; "$@" </dev/null | { read line; echo running; read <&7; wc -l; }`, command), string(m))
	p.AwaitOutput("running", 1)
	ports := m.listeners(t)
	if len(ports) != 3 || slices.Min(ports) < first || slices.Max(ports) > last {
		t.Fatalf("the job listens on %v", ports)
	}
	for _, port := range ports {
		stray, err := new(net.Dialer).DialContext(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
		harness.Check(t, err)
		_, _ = stray.Write([]byte(strings.Repeat("junk", 100)))
		harness.Check(t, stray.Close())
	}
	_ = p.Stdin.Close()
	expect(t, p.Wait(), harness.Result{Stdout: fmt.Sprint("running\n", lines-1, "\n")})
}

func TestPortRangeThatIsTooSmall(t *testing.T) {
	t.Parallel()
	got := harness.Run(t, harness.Launch(t, 3, results.Command(1), hosts("a:2,b", login, "--port-range", "23456")...))
	if got.Code != 1 || !strings.Contains(got.Stderr, "needs 2") {
		t.Errorf("%+v", got)
	}
}
