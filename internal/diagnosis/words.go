package diagnosis

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/status"
)

// mostNamed is how many waits of a rank, or steps of a cycle, a sentence spells out.
const mostNamed = 4

func span(first, last int) string {
	if first == last {
		return strconv.Itoa(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}

// Ranges writes ranks as "0,2-383".
func Ranges(ranks []int) string {
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	var spans []string
	for first, last := 0, 0; last < len(ranks); last++ {
		if last+1 == len(ranks) || ranks[last+1] != ranks[last]+1 {
			spans, first = append(spans, span(ranks[first], ranks[last])), last+1
		}
	}
	return strings.Join(spans, ",")
}

// subject returns ranks with the form of a verb that suits their number.
func subject(ranges, one, many string) string {
	if strings.ContainsAny(ranges, ",-") {
		return strings.TrimSpace("ranks " + ranges + " " + many)
	}
	return strings.TrimSpace("rank " + ranges + " " + one)
}

func named(ranks []int) string { return subject(Ranges(ranks), "", "") }

func sentence(format string, values ...any) string {
	text := fmt.Sprintf(format, values...)
	return strings.ToUpper(text[:1]) + text[1:] + "."
}

// abridged joins the first few parts, and counts the others.
func abridged(parts []string, separator string) string {
	if more := len(parts) - mostNamed; more > 0 {
		parts = append(parts[:mostNamed:mostNamed], fmt.Sprintf("%d more", more))
	}
	return strings.Join(parts, separator)
}

func isSend(w status.Wait) bool    { return w.Call == "Send" || w.Call == "Ssend" }
func isReceive(w status.Wait) bool { return w.Call == "Recv" || w.Call == "Probe" }

// isRemoteAccess reports a wait that the target answers in the background, whatever its program is doing.
func isRemoteAccess(w status.Wait) bool { return w.Call == "Lock" || w.Call == "Get or Flush" }

// epochPartners gives, for each call of an RMA epoch between named ranks, the peer's call that it waits for.
var epochPartners = map[string]string{"Start": "Post", "Wait": "Complete"}

// isEpochCall reports a wait of Post, Start, Complete and Wait, in which only the ranks named take part.
func isEpochCall(w status.Wait) bool { return epochPartners[w.Call] != "" || w.Call == "Complete" }

// isCollective reports a call whose peers and sizes are the library's business.
func isCollective(w status.Wait) bool {
	return !isSend(w) && !isReceive(w) && !isRemoteAccess(w) && !isEpochCall(w)
}

func describe(w status.Wait) string {
	text := strings.Trim(strconv.QuoteToASCII(w.Call), `"`)
	peer, tag := fmt.Sprint("rank ", w.Peer), fmt.Sprint("tag ", w.Tag)
	if w.Peer == status.Any {
		peer = "any rank"
	}
	if w.Tag == status.Any {
		tag = "any tag"
	}
	switch {
	case isSend(w):
		text += fmt.Sprintf(" of %s to %s, %s", size.Format(w.Bytes), peer, tag)
	case isReceive(w):
		text += fmt.Sprintf(" from %s, %s", peer, tag)
	case epochPartners[w.Call] != "":
		text += fmt.Sprintf(" for the %s of %s", epochPartners[w.Call], peer)
	case isRemoteAccess(w), isEpochCall(w):
		text += " at " + peer
	}
	if w.Communicator != 0 {
		text += fmt.Sprintf(" on communicator %d.%d", w.Communicator>>32, uint32(w.Communicator))
	}
	return text
}

// calls words the waits of a rank, alike for all ranks that wait for the same thing.
func (r *Rank) calls() string {
	var calls []string
	for _, w := range r.Waits {
		calls = append(calls, describe(w))
	}
	slices.Sort(calls)
	return abridged(slices.Compact(calls), " and ")
}

// Doing says what the rank is doing, such as "in Recv from rank 0, tag 7". It is safe for a terminal.
func (r *Rank) Doing() string {
	switch r.State {
	case Waiting:
		return "in " + r.calls()
	case Computing, Stopped, Silent, Gone:
		return string(r.State)
	}
	return "unknown"
}

// StalledSenders lists the senders that the rank's budget holds up, or is "-".
func (r *Rank) StalledSenders() string {
	switch more := r.StalledCount - len(r.Stalled); {
	case r.StalledCount == 0:
		return "-"
	case more > 0:
		return fmt.Sprintf("%s and %d more", Ranges(r.Stalled), more)
	}
	return Ranges(r.Stalled)
}
