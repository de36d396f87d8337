//go:build system

package isolation

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// loadWithDescriptorsInFlight loads its own table again while more descriptors are in flight in a Unix socket than
// RLIMIT_NOFILE allows. That happens when hundreds of processes ask for a table at once.
func loadWithDescriptorsInFlight([]string) error {
	const limit = 32
	name := rand.Text()
	load := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		_, err := win.LoadNamed(ctx, name, func(_ context.Context, alloc win.Alloc[int]) error {
			_, err := alloc(1)
			return err
		})
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	err = errors.Join(
		load(harness.Timeout),
		unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(slices.Repeat([]int{1}, 2*limit)...), nil, 0),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}),
	)
	if err != nil {
		return err
	}
	if err := load(300 * time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("while no descriptor can be sent, asking did not wait: %w", err)
	}
	return errors.Join(unix.Close(pair[1]), load(harness.Timeout))
}

// The test runs as another user, because the kernel's limit does not apply to root.
func TestNamedTableWaitsWhileTooManyDescriptorsAreInFlight(t *testing.T) {
	harness.Succeed(t, asNobody(t, "load-in-flight"))
}
