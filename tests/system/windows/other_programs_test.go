//go:build system

package windows

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/guest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// count fills a named window with 0.5, 1.5 and so on, and holds it until rank 0's input ends.
func count(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		w, err := win.AllocateShared[float64](ctx, world, 2, win.ShmOpen(args[0]))
		if err != nil {
			return err
		}
		for i := range w.Local() {
			w.Local()[i] = float64(2*world.Rank()+i) + 0.5
		}
		fmt.Println("filled")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return w.Free(ctx)
	})
}

func TestPythonReadsANamedWindow(t *testing.T) {
	const script = `
import mmap, sys
with open("/dev/shm/" + sys.argv[1], "rb") as f:
    print(memoryview(mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)).cast("d").tolist())`
	name := "onecopy-test-" + rand.Text()
	job := harness.Start(t, harness.Launch(t, 3, harness.Program("count", name)))
	job.AwaitOutput("filled", 3)
	if got := harness.Succeed(t, []string{"python3", "-c", script, name}).Stdout; got != "[0.5, 1.5, 2.5, 3.5, 4.5, 5.5]\n" {
		t.Errorf("Python read %s", got)
	}
	harness.Check(t, job.Stdin.Close())
	if result := job.Wait(); result.Code != 0 {
		t.Errorf("the job ended with %+v", result)
	}
}

// holdNamed prints who loaded the table of a name, and then what comes of fetching a segment from an address.
func holdNamed(args []string) error {
	table, err := win.LoadNamed(context.Background(), args[0], loadUser)
	if err != nil {
		return err
	}
	defer table.Close()
	_, err = shm.Fetch(context.Background(), args[1])
	fmt.Println("loaded by", table.Data()[0], "and", err)
	return nil
}

func loadUser(_ context.Context, alloc win.Alloc[int]) error {
	data, err := alloc(1)
	copy(data, []int{os.Geteuid()})
	return err
}

func testUsersAreKeptApart(t *testing.T) {
	table, err := win.LoadNamed(t.Context(), "same name", loadUser)
	harness.Check(t, err)
	defer table.Close()
	segment, err := shm.Create("root's", 1)
	harness.Check(t, err)
	defer segment.Close()
	offer, err := segment.Offer()
	harness.Check(t, err)
	defer offer.Close()

	got := harness.Succeed(t, guest.AsUser(harness.Program("named", "same name", offer.Address()))).Stdout
	if !strings.HasPrefix(got, fmt.Sprint("loaded by ", guest.UID)) || !strings.Contains(got, "belongs to user 0") {
		t.Errorf("the other user printed %q", got)
	}
}
