package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// mostRanks bounds the series of one job, whose pages could claim any number of ranks.
const mostRanks = 1024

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
	room := mostRanks
	for _, run := range runs {
		if room <= 0 {
			return
		}
		id := label(run.ID, longestID)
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
	for metric, count := range map[*prometheus.Desc]uint64{
		sentMessages: r.Sent.Messages, sentBytes: r.Sent.Bytes, receivedMessages: r.Received.Messages, receivedBytes: r.Received.Bytes,
	} {
		out <- prometheus.MustNewConstMetric(metric, prometheus.CounterValue, float64(count), labels...)
	}
}
