package diagnosis

import (
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/transport/status"
)

func recv(peer int) status.Wait { return status.Wait{Call: "Recv", Peer: peer} }

// cycleOfTwo has ranks 0 and 1 wait for each other, while rank 2 computes.
func cycleOfTwo() []Rank {
	ranks := make([]Rank, 3)
	for i := range ranks {
		ranks[i] = Rank{Rank: status.Rank{Rank: i, Size: 3, Written: time.Unix(60, 0), Changed: time.Unix(0, 0)}, State: Computing}
	}
	for i := range 2 {
		ranks[i].State, ranks[i].Waits = Waiting, []status.Wait{recv(1 - i)}
	}
	return ranks
}

func TestOnlyACycleThatNothingCanBreakIsADeadlock(t *testing.T) {
	for name, c := range map[string]struct {
		change func([]Rank)
		want   string
	}{
		"as it is":             {func([]Rank) {}, "0-1"},
		"traffic moves":        {func(r []Rank) { r[0].Changed = r[0].Written }, ""},
		"a goroutine computes": {func(r []Rank) { r[0].Busy = true }, ""},
		"a second wait":        {func(r []Rank) { r[0].Waits = append(r[0].Waits, recv(2)) }, ""},
		"waits not listed":     {func(r []Rank) { r[0].WaitCount = 20 }, ""},
		"in transfer":          {func(r []Rank) { r[0].Waits[0].Why = status.InTransfer }, ""},
		"a lock":               {func(r []Rank) { r[0].Waits[0].Call = "Lock" }, ""},
		"a flush":              {func(r []Rank) { r[0].Waits[0].Call = "Get or Flush" }, ""},
		"a Complete":           {func(r []Rank) { r[0].Waits[0].Call = "Complete" }, ""},
		"a peer elsewhere":     {func(r []Rank) { r[0].Waits[0].Peer = 9 }, ""},
		"stopped":              {func(r []Rank) { r[0].State = Stopped }, ""},
		"any source":           {func(r []Rank) { r[0].Waits[0].Peer = status.Any }, ""},
		"any source, all gone": {func(r []Rank) { r[0].Waits[0].Peer, r[2].State = status.Any, Gone }, "0-1"},
	} {
		ranks := cycleOfTwo()
		c.change(ranks)
		if got := Ranges(Diagnose(ranks)[0].Deadlocked); got != c.want {
			t.Errorf("%s: deadlocked are %q, want %q", name, got, c.want)
		}
	}
}

func TestEachKindOfCycleGetsItsOwnAdvice(t *testing.T) {
	for calls, want := range map[[2]string]string{
		{"Start", "Start"}:     "rank 1 is in Start for the Post of rank 0. Each calls Start before Post",
		{"Wait", "Wait"}:       "rank 1 is in Wait for the Complete of rank 0. Each calls Wait before Complete",
		{"Barrier", "Start"}:   "Rank 0 must first call Post on that window, with rank 1 among the origins",
		{"Wait", "Recv"}:       "Rank 1 must first call Start and Complete on that window, with rank 0 among the targets",
		{"Send", "Ssend"}:      "rank 1 is in Ssend of 0 B to rank 0, tag 0. Each sends before it receives",
		{"Recv", "Probe"}:      "rank 1 is in Probe from rank 0, tag 0. Each receives before it sends",
		{"Send", "Recv"}:       "Rank 1's receive does not match rank 0's send",
		{"Barrier", "Barrier"}: "the same collectives",
	} {
		ranks := cycleOfTwo()
		ranks[0].Waits[0].Call, ranks[1].Waits[0].Call = calls[0], calls[1]
		if got := strings.Join(Diagnose(ranks)[0].Findings, " "); !strings.Contains(got, want) {
			t.Errorf("%v: got %q, want %q", calls, got, want)
		}
	}
}

func TestControlCharactersFromAPageAreEscaped(t *testing.T) {
	ranks := cycleOfTwo()
	ranks[0].Waits[0].Call, ranks[0].Size = "\x1b[2J%s\n", 1<<40
	run := Diagnose(ranks)[0]
	text := strings.Join(append(run.Summary("elsewhere"), run.Findings...), " ")
	if strings.ContainsAny(text, "\x1b\n") || !strings.Contains(text, `\x1b[2J%s\n`) || !strings.Contains(text, "ranks 3-1099511627775") {
		t.Errorf("got %q", text)
	}
}
