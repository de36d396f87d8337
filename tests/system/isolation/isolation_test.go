//go:build system

// Package isolation tests that a job is isolated from other users, and refuses other versions of the protocol.
package isolation

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/transport"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestMain(m *testing.M) {
	harness.Main(m, harness.Programs{
		"join": func([]string) error {
			return comm.Run(func(ctx context.Context, world *comm.Comm) error { return world.Barrier(ctx) })
		},
		"fetch": func(args []string) error {
			_, err := shm.Fetch(context.Background(), args[0])
			return err
		},
		"open": func(args []string) error {
			_, err := shm.Open(args[0])
			return err
		},
		"create": func(args []string) error {
			_, err := shm.CreateNamed(args[0], 1)
			return err
		},
		"load": load, "load-in-flight": loadWithDescriptorsInFlight,
	})
}

// publicDir returns a directory in which every user may write, as in /tmp. Other users cannot enter t.TempDir.
func publicDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "onecopy-isolation-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.Check(t, os.Chmod(dir, os.ModeSticky|0o777))
	return dir
}

const nobody = "65534"

// asNobody is harness.Program for another user, who cannot reach the test binary where go test has put it.
func asNobody(t *testing.T, name string, args ...string) []string {
	t.Helper()
	command, copied := harness.Program(name, args...), filepath.Join(publicDir(t), "program")
	harness.Succeed(t, []string{"install", "-m", "755", command[0], copied})
	return slices.Concat([]string{"setpriv", "--reuid", nobody, "--regid", nobody, "--clear-groups", copied}, command[1:])
}

func wantRefusal(t *testing.T, result harness.Result, cause string) {
	t.Helper()
	if result.Code == 0 || !strings.Contains(result.Stderr, cause) {
		t.Errorf("got %+v, want a failure with %q", result, cause)
	}
}

func TestAnotherUserCannotTakeARanksPlace(t *testing.T) {
	dir := publicDir(t)
	rankEnv := func(rank, timeout string) []string {
		return []string{
			"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_LOCAL_SIZE=2", "OMPI_COMM_WORLD_RANK=" + rank, "PMIX_NAMESPACE=job",
			jobenv.RendezvousDir + "=" + dir, jobenv.JoinTimeout + "=" + timeout,
		}
	}
	first := harness.Start(t, harness.Program("join"), rankEnv("0", "2m")...)
	var addressFile string
	harness.Eventually(t, "rank 0 waits for the others", func() bool {
		files, _ := filepath.Glob(dir + "/*")
		addressFile = strings.Join(files, " ")
		return len(files) == 1 && filepath.Ext(addressFile) == ""
	})
	otherUser := asNobody(t, "join")
	wantRefusal(t, harness.Run(t, otherUser, rankEnv("1", "300ms")...), "rank 0 has left no address there")
	// The file's mode must protect it even if the other user looks under the right name.
	harness.Check(t, os.Link(addressFile, strings.Replace(addressFile, "rendezvous-0-", "rendezvous-"+nobody+"-", 1)))
	wantRefusal(t, harness.Run(t, otherUser, rankEnv("1", "300ms")...), "permission denied")

	harness.Succeed(t, harness.Program("join"), rankEnv("1", "2m")...)
	if result := first.Wait(); result.Code != 0 {
		t.Errorf("rank 0 ended with %+v", result)
	}
}

func TestAnotherUserGetsNoSegment(t *testing.T) {
	name := "onecopy-test-" + rand.Text()
	segment, err := shm.CreateNamed(name, 1)
	harness.Check(t, err)
	defer segment.Close()
	offer, err := segment.Offer()
	harness.Check(t, err)
	defer offer.Close()

	wantRefusal(t, harness.Run(t, asNobody(t, "fetch", offer.Address())), "belongs to user 0")
	wantRefusal(t, harness.Run(t, asNobody(t, "open", name)), "permission denied")
	wantRefusal(t, harness.Run(t, asNobody(t, "create", name)), "another program's or user's")
	harness.Succeed(t, harness.Program("fetch", offer.Address()))
	harness.Succeed(t, harness.Program("open", name))
}

// load prints which user loaded the table of a name, and holds it until its input ends.
func load(args []string) error {
	table, err := win.LoadNamed(context.Background(), args[0], func(_ context.Context, alloc win.Alloc[int]) error {
		data, err := alloc(1)
		copy(data, []int{os.Geteuid()})
		return err
	})
	if err != nil {
		return err
	}
	fmt.Println("loaded by", table.Data()[0])
	_, _ = os.Stdin.Read(make([]byte, 1))
	return table.Close()
}

func TestAnotherUserWhoComesFirstDoesNotGetOurName(t *testing.T) {
	name := rand.Text()
	harness.Start(t, asNobody(t, "load", name)).AwaitOutput("loaded by "+nobody, 1)
	if got := harness.Succeed(t, harness.Program("load", name)).Stdout; got != "loaded by 0\n" {
		t.Errorf("our table was %s", got)
	}
}

// newerVersion makes a rank announce protocol version 999.
type newerVersion struct{ transport.Exchange }

func (x newerVersion) Gather(ctx context.Context, value []byte) ([][]byte, error) {
	version := regexp.MustCompile(`"Version":\d+`).Find(value)
	if version == nil {
		return nil, errors.New("the rank got past the round that has its version")
	}
	return x.Exchange.Gather(ctx, bytes.Replace(value, version, []byte(`"Version":999`), 1))
}

func TestEveryRankNamesTheOneOfAnotherVersion(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	exchanges := transport.InProcess(3)
	exchanges[2] = newerVersion{exchanges[2]}
	var ranks sync.WaitGroup
	for rank, exchange := range exchanges {
		ranks.Go(func() {
			_, err := comm.Init(ctx, comm.WithPlace(rank, len(exchanges), "", exchange))
			if err == nil || !strings.Contains(err.Error(), "rank 2 speaks protocol version 999") {
				t.Errorf("rank %d got %v", rank, err)
			}
		})
	}
	ranks.Wait()
}
