package status_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

func sample() ([]byte, status.Rank) {
	area, r := make([]byte, status.AreaSize(2)), status.Rank{
		Rank: 3, Size: 9, PID: 77, Budget: 5, Queued: 4, Sent: status.Traffic{Messages: 1, Bytes: 2}, LastTraffic: time.Unix(5, 0),
		Run: 6, Written: time.Unix(7, 0), Changed: time.Unix(6, 0), Busy: true,
		Stalled: []int{8}, StalledCount: 1, Waits: []status.Wait{{Call: "Send", Why: status.NoCredit, Peer: 2, Tag: 7, Bytes: 1 << 40}}, WaitCount: 1,
	}
	status.NewWriter(area, 0, 2).Write(&r)
	return area, r
}

func TestAPageComesBackWholeOrNotAtAll(t *testing.T) {
	area, want := sample()
	if got, err := status.Parse(bytes.NewReader(area)); err != nil || !reflect.DeepEqual(got, []status.Rank{want}) {
		t.Errorf("got %+v, %v", got, err)
	}
	area[1024+40]++
	if got, err := status.Parse(bytes.NewReader(area)); err != nil || got != nil {
		t.Errorf("a torn page gave %+v, %v", got, err)
	}
	if _, err := status.Read("/proc", os.Getpid()); !errors.Is(err, status.ErrNoRank) {
		t.Errorf("a process outside a job gave %v", err)
	}
}

func FuzzParse(f *testing.F) {
	area, _ := sample()
	f.Add(area)
	f.Fuzz(func(t *testing.T, area []byte) {
		ranks, _ := status.Parse(bytes.NewReader(area))
		for _, r := range ranks {
			if r.Rank < 0 || r.Rank >= r.Size || len(r.Waits) > status.MaxWaits || len(r.Stalled) > status.MaxStalled {
				t.Errorf("%+v", r)
			}
		}
	})
}

func TestRanksPublishWhatTheyWaitFor(t *testing.T) {
	want := [][]status.Wait{
		{},
		{{Call: "Recv", Why: status.NotSent, Peer: status.Any, Tag: 7, Bytes: 8}},
		{{Call: "Send", Why: status.NoCredit, Peer: 0, Tag: 5, Bytes: 4000}},
		{{Call: "Barrier", Why: status.NotSent, Peer: 0, Tag: status.Any}},
	}
	const sends = 100
	commtest.Job{Ranks: 4, Options: []comm.Option{comm.WithRecvBudget(80_000)}}.Run(t, func(ctx context.Context, world *comm.Comm) (err error) {
		switch world.Rank() {
		case 0:
			for seen := false; !seen && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				ranks, _ := status.Read("/proc", os.Getpid())
				seen = len(ranks) == 4 && reflect.DeepEqual(ranks[0].Stalled, []int{2}) && ranks[0].Queued > 8000 && ranks[2].Sent.Bytes == 8000
				for i, r := range ranks {
					seen = seen && reflect.DeepEqual(r.Waits, want[i])
				}
			}
			err = comm.Send(ctx, world, []int64{1}, 1, 7)
			for i := 0; i < sends && err == nil; i++ {
				_, _, err = comm.RecvNew[byte](ctx, world, 2, 5)
			}
		case 1:
			_, err = comm.Recv(ctx, world, []int64{0}, comm.AnySource, 7)
		case 2:
			for i := 0; i < sends && err == nil; i++ {
				err = comm.Send(ctx, world, make([]byte, 4000), 0, 5)
			}
		}
		return errors.Join(err, world.Barrier(ctx))
	})
}
