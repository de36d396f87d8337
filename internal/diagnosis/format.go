package diagnosis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// maxNamed is the most waits of a rank, or edges of a cycle, that one sentence lists.
const maxNamed = 4

func formatRange(first, last int) string {
	if first == last {
		return strconv.Itoa(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}

// Ranges formats ranks as a list of ranges, such as "0,2-383".
func Ranges(ranks []int) string {
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	var spans []string
	for first, last := 0, 0; last < len(ranks); last++ {
		if last+1 == len(ranks) || ranks[last+1] != ranks[last]+1 {
			spans = append(spans, formatRange(ranks[first], ranks[last]))
			first = last + 1
		}
	}
	return strings.Join(spans, ",")
}

// subject returns "rank N" followed by one, or "ranks N-M" followed by many.
func subject(ranges, one, many string) string {
	if strings.ContainsAny(ranges, ",-") {
		return strings.TrimSpace("ranks " + ranges + " " + many)
	}
	return strings.TrimSpace("rank " + ranges + " " + one)
}

func nameRanks(ranks []int) string { return subject(Ranges(ranks), "", "") }

// joinAbridged joins the first maxNamed parts, and adds the number of the others.
func joinAbridged(parts []string, separator string) string {
	if more := len(parts) - maxNamed; more > 0 {
		parts = append(parts[:maxNamed:maxNamed], fmt.Sprintf("%d more", more))
	}
	return strings.Join(parts, separator)
}

// describe formats a wait. It escapes the call's name, which another process wrote. It leaves out the peer and size of
// a collective's message, which mean nothing to the user.
func describe(w status.Wait) string {
	text := strings.Trim(strconv.QuoteToASCII(w.Call), `"`)
	peer, tag := fmt.Sprint("rank ", w.Peer), fmt.Sprint("tag ", w.Tag)
	if w.Peer == status.Any {
		peer = "any rank"
	}
	if w.Tag == status.Any {
		tag = "any tag"
	}
	switch kindOf(w) {
	case sendCall:
		text += fmt.Sprintf(" of %s to %s, %s", size.Format(w.Bytes), peer, tag)
	case recvCall:
		text += fmt.Sprintf(" from %s, %s", peer, tag)
	case subsetCall:
		text += " with " + peer
	case startCall:
		text += " for the Post of " + peer
	case waitCall:
		text += " for the Complete of " + peer
	case lockCall, flushCall, completeCall:
		text += " at " + peer
	}
	if w.Communicator != 0 {
		text += fmt.Sprintf(" on communicator %d.%d", w.Communicator>>32, uint32(w.Communicator))
	}
	return text
}

// calls formats a rank's waits in sorted order, so that ranks with the same waits get the same text.
func (r *Rank) calls() string {
	var calls []string
	for _, w := range r.Waits {
		calls = append(calls, describe(w))
	}
	slices.Sort(calls)
	return joinAbridged(slices.Compact(calls), " and ")
}

// Doing says what the rank is doing, such as "in Recv from rank 0, tag 7". The text has no control characters.
func (r *Rank) Doing() string {
	switch r.State {
	case Waiting:
		return "in " + r.calls()
	case Computing, Stopped, Silent, Gone:
		return string(r.State)
	}
	return "unknown"
}

// StalledSenders formats the senders that are out of credit with this rank, or returns "-" if there are none.
func (r *Rank) StalledSenders() string {
	switch more := r.StalledCount - len(r.Stalled); {
	case r.StalledCount == 0:
		return "-"
	case more > 0:
		return fmt.Sprintf("%s and %d more", Ranges(r.Stalled), more)
	}
	return Ranges(r.Stalled)
}
