package workload

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
)

// Die kills this process with SIGKILL.
func Die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// IsDeathOf reports whether err tells of a rank's death.
func IsDeathOf(err error, rank int) bool {
	failed, ok := errors.AsType[*comm.RankFailedError](err)
	return ok && failed.Rank == rank
}

// Watch is a way to learn of a death.
type Watch string

// Watches lists the ways.
var Watches = []Watch{byRecv, byAnySource, byFailed}

const (
	byRecv      Watch = "Recv"
	byAnySource Watch = "AnySource"
	byFailed    Watch = "Failed"
)

// With 8 ranks on two nodes, the victim is in the middle of the second node, so no rank of the first node has a connection
// to it.
const (
	killJobRanks   = 8
	victim         = 5
	killedAtPrefix = "killed at"
)

// DetectKill kills a rank that has exchanged no message, and returns how long the last survivor took to notice.
func DetectKill(t testing.TB, links Links, watch Watch) time.Duration {
	t.Helper()
	result := noticeKill.Start(t, Job{Links: links, Ranks: killJobRanks, KeepGoing: true}, watch).Wait()
	noticed := noticeKill.Report(t, result, Killed(victim))
	var killed time.Duration
	_, words, _ := strings.Cut(result.Stdout, killedAtPrefix)
	if _, err := fmt.Sscan(words, &killed); err != nil || noticed < killed {
		t.Fatalf("the death was not noticed after the kill: %+v", result)
	}
	return noticed - killed
}

var noticeKill = Define("notice-kill", func(ctx context.Context, world *comm.Comm, watch Watch) (time.Duration, error) {
	switch {
	case world.Rank() == victim:
		time.Sleep(300 * time.Millisecond) // lets the others fall asleep; asking them would need a message
		fmt.Println(killedAtPrefix, int64(now()))
		Die()
	case watch == byFailed:
		for len(world.Failed()) == 0 {
			time.Sleep(5 * time.Millisecond)
		}
	default:
		source := map[Watch]int{byRecv: victim, byAnySource: comm.AnySource}[watch]
		if _, err := comm.Recv[byte](ctx, world, nil, source, 0); !IsDeathOf(err, victim) {
			return 0, errors.Join(errors.New("the receive did not report the death"), err)
		}
	}
	noticed := []time.Duration{now()}
	if failed := world.Failed(); !slices.Equal(failed, []int{victim}) {
		return 0, fmt.Errorf("the failed ranks are %v", failed)
	}
	survivors, err := world.Shrink(ctx)
	if err != nil {
		return 0, err
	}
	if survivors.Size() != world.Size()-1 {
		return 0, fmt.Errorf("%d ranks survive", survivors.Size())
	}
	err = comm.Allreduce(ctx, survivors, noticed, noticed, comm.Max)
	return noticed[0], err
})
