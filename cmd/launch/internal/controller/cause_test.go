package controller

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
)

func TestRootCause(t *testing.T) {
	const hangUp, exit1, exit3, killed, announce unix.WaitStatus = 0, 1 << 8, 3 << 8, 9, 0xffff
	const exit0, sawLeave, sawDie unix.WaitStatus = 0xfffe, 1 << 16, 2 << 16 // the last two are added to a peer
	type event struct {
		ms, rank int
		what     unix.WaitStatus
	}
	for name, c := range map[string]struct {
		events []event
		ms     int
		want   string
	}{
		"a lone exit is the cause at once": {
			[]event{{0, 2, exit3}, {1, 0, killed}}, 0, "rank 2 exited with status 3"},
		"a peer exits before the kill is reported": {
			[]event{{0, 0, hangUp}, {1, 2, hangUp}, {2, 0, exit1}, {5, 2, killed}}, 5, "rank 2 was killed by SIGKILL"},
		"a peer's hang-up arrives first": {
			[]event{{0, 0, hangUp}, {1, 2, hangUp}, {2, 2, exit3}, {100, 0, exit1}}, 80, "rank 2 exited with status 3"},
		"the cause exits after its peer": {
			[]event{{0, 2, hangUp}, {1, 0, hangUp}, {101, 0, exit1}, {400, 2, exit3}}, 400, "rank 2 exited with status 3"},
		"a rank announces its failure, and its peer exits first": {
			[]event{{0, 2, announce}, {1, 0, hangUp}, {2, 0, exit1}, {300, 2, exit3}}, 300, "rank 2 exited with status 3"},
		"the cause never exits": {
			[]event{{0, 2, hangUp}, {100, 0, killed}}, 1000, "rank 2 left the job without finalizing"},
		"a rank announces its failure, and cleans up for long": {
			[]event{{0, 2, announce}, {1, 0, sawDie + 2}, {2, 0, exit1}, {4000, 2, exit3}}, 4000, "rank 2 exited with status 3"},
		"a rank announces its failure, and never exits": {
			[]event{{0, 2, announce}}, 5000, "rank 2 left the job without finalizing"},
		"a victim announces its failure and exits before any news of the dead rank": {
			[]event{{0, 0, sawDie + 2}, {0, 0, announce}, {1, 0, exit1}, {500, 2, exit3}}, 500, "rank 2 exited with status 3"},
		"a victim exits between the cause's hang-up and its exit": {
			[]event{{0, 2, hangUp}, {1, 0, sawDie + 2}, {2, 0, exit1}, {300, 2, exit3}}, 300, "rank 2 exited with status 3"},
		"a rank that was given up never exits": {
			[]event{{0, 0, sawDie + 2}, {0, 0, exit1}}, 1000, "rank 0 exited with status 1"},
		"the cause leaves a communicator, and the failure spreads": {
			[]event{{0, 1, sawDie + 0}, {0, 1, exit1}, {1, 0, sawLeave + 2}, {1, 0, exit1}, {3000, 2, exit3}}, 3000, "rank 2 exited with status 3"},
		"the cause finds its victims dead while it cleans up": {
			[]event{{0, 0, sawLeave + 2}, {1, 0, exit1}, {2, 2, sawDie + 1}, {3, 1, sawLeave + 2}, {3, 1, exit1}, {3000, 2, exit3}},
			3000, "rank 2 exited with status 3"},
		"the rank that left succeeds": {
			[]event{{0, 0, sawLeave + 2}, {0, 0, exit1}, {200, 2, exit0}}, 200, "rank 0 exited with status 1"},
		"the rank that left runs on": {
			[]event{{0, 0, sawLeave + 2}, {0, 0, exit1}}, 5000, "rank 0 exited with status 1"},
		"the rank that left did so because of a death": {
			[]event{{0, 1, sawDie + 3}, {0, 0, sawLeave + 1}, {0, 0, exit1}, {9, 3, killed}}, 9, "rank 3 was killed by SIGKILL"},
		"an error that was expected closes a cycle": {
			[]event{{0, 0, sawLeave + 1}, {50, 0, sawLeave + 2}, {50, 0, exit1}, {51, 1, sawDie + 0}, {51, 1, exit1}, {3000, 2, exit3}},
			3000, "rank 2 exited with status 3"},
		"an error long ago explains nothing": {
			[]event{{0, 0, sawLeave + 2}, {6000, 0, exit1}}, 6000, "rank 0 exited with status 1"},
	} {
		t.Run(name, func(t *testing.T) {
			finder := newCauseFinder(4, 5*time.Second)
			for ms := range 20_000 {
				now := time.Unix(1, 0).Add(time.Duration(ms) * time.Millisecond)
				for _, e := range c.events {
					switch {
					case e.ms != ms:
					case e.what == hangUp:
						finder.markCandidate(e.rank, now)
					case e.what == announce:
						finder.markCandidate(e.rank, now).announced = true
					case e.what == exit0:
						finder.exited[e.rank] = true
					case e.what >= sawLeave:
						finder.recordPeerError(e.rank, pmi.PeerError{Peer: int(e.what % sawLeave), Dead: e.what >= sawDie}, now)
					default:
						finder.exited[e.rank] = true
						finder.recordFailure(finder.markCandidate(e.rank, now), exitFailure(e.rank, e.what), now)
					}
				}
				if failure, _ := finder.rootCause(now); failure != nil {
					if failure.format("") != c.want || ms != c.ms {
						t.Errorf("after %d ms: %s", ms, failure.format(""))
					}
					return
				}
			}
			t.Error("no root cause was found")
		})
	}
}
