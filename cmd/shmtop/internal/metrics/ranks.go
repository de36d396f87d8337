package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// maxRanks bounds the number of series for one job, whose status pages could claim any number of ranks.
const maxRanks = 1024

func describeRank(name, help string, labels ...string) *prometheus.Desc {
	return describe("rank_"+name, help, append([]string{jobLabel, "run", "rank"}, labels...)...)
}

var (
	deadlocked = describe("run_deadlocked_ranks", "Ranks on this node that wait only for each other.", jobLabel, "run")

	rankState        = describeRank("state", "1 for what the rank is doing.", "state")
	rankQueued       = describeRank("queued_bytes", "Memory that holds messages which the rank has not asked for.")
	rankBudget       = describeRank("budget_bytes", "The most that the rank queues.")
	rankStalled      = describeRank("stalled_senders", "Senders that have used up their credit with the rank.")
	rankQuiet        = describeRank("quiet_seconds", "How long the rank has neither sent nor received.")
	sentMessages     = describeRank("sent_messages_total", "Messages that the rank has sent.")
	sentBytes        = describeRank("sent_bytes_total", "Bytes in the messages that the rank has sent.")
	receivedMessages = describeRank("received_messages_total", "Messages that the rank has received.")
	receivedBytes    = describeRank("received_bytes_total", "Bytes in the messages that the rank has received.")
)

func (out sink) runs(job string, runs []diagnosis.Run) {
	room := maxRanks
	for _, run := range runs {
		if room <= 0 {
			return
		}
		id := label(run.ID, maxIDBytes)
		out.gauge(deadlocked, float64(len(run.Deadlocked)), job, id)
		for _, r := range run.Ranks[:min(len(run.Ranks), room)] {
			out.rank(r, job, id, strconv.Itoa(r.Number()))
		}
		room -= len(run.Ranks)
	}
}

func (out sink) rank(r diagnosis.Rank, labels ...string) {
	out.gauge(rankState, 1, append(labels, string(r.State))...)
	out.gauge(rankQueued, float64(r.Queued), labels...)
	out.gauge(rankBudget, float64(r.Budget), labels...)
	out.gauge(rankStalled, float64(r.StalledCount), labels...)
	out.gauge(rankQuiet, r.Written.Sub(r.LastTraffic).Seconds(), labels...)
	out.counter(sentMessages, float64(r.Sent.Messages), labels...)
	out.counter(sentBytes, float64(r.Sent.Bytes), labels...)
	out.counter(receivedMessages, float64(r.Received.Messages), labels...)
	out.counter(receivedBytes, float64(r.Received.Bytes), labels...)
}
