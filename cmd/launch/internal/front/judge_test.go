package front

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestJudgeFindsTheCause(t *testing.T) {
	const hangUp, exit1, exit3, killed, resign unix.WaitStatus = 0, 1 << 8, 3 << 8, 9, 0xffff
	type event struct {
		ms, rank int
		what     unix.WaitStatus
	}
	for name, c := range map[string]struct {
		events []event
		ms     int
		want   string
	}{
		"a lone exit is judged at once": {
			[]event{{0, 2, exit3}, {1, 0, killed}}, 0, "rank 2 exited with status 3"},
		"a peer exits before the kill is reported": {
			[]event{{0, 0, hangUp}, {1, 2, hangUp}, {2, 0, exit1}, {5, 2, killed}}, 5, "rank 2 was killed by SIGKILL"},
		"a peer's hang-up arrives first": {
			[]event{{0, 0, hangUp}, {1, 2, hangUp}, {2, 2, exit3}, {100, 0, exit1}}, 80, "rank 2 exited with status 3"},
		"the cause exits after its peer": {
			[]event{{0, 2, hangUp}, {1, 0, hangUp}, {101, 0, exit1}, {400, 2, exit3}}, 400, "rank 2 exited with status 3"},
		"a rank resigns, and its peer exits first": {
			[]event{{0, 2, resign}, {1, 0, hangUp}, {2, 0, exit1}, {300, 2, exit3}}, 300, "rank 2 exited with status 3"},
		"the cause never exits": {
			[]event{{0, 2, hangUp}, {100, 0, killed}}, 1000, "rank 2 left the job without finalizing"},
	} {
		t.Run(name, func(t *testing.T) {
			var j judge
			for ms := range 2000 {
				now := time.Unix(1, 0).Add(time.Duration(ms) * time.Millisecond)
				for _, e := range c.events {
					switch {
					case e.ms != ms:
					case e.what == hangUp:
						j.suspect(e.rank, now)
					case e.what == resign:
						j.suspect(e.rank, now).resigned = true
					default:
						j.failed(e.rank, exitFailure(e.rank, e.what), now)
					}
				}
				if failure, _ := j.verdict(now); failure != nil {
					if failure.sentence("") != c.want || ms != c.ms {
						t.Errorf("after %d ms: %s", ms, failure.sentence(""))
					}
					return
				}
			}
			t.Error("no verdict")
		})
	}
}
