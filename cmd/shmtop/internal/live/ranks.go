package live

import (
	"strconv"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

func rankLines(runs []diagnosis.Run, width int) []string {
	type rank = diagnosis.Rank
	columns := table[rank]{
		{"RANK", 5, true, 0, func(r rank) string { return strconv.Itoa(r.Number()) }},
		{"PID", 7, true, 5, func(r rank) string { return strconv.Itoa(r.PID) }},
		{"QUEUE/BUDGET", 17, true, 1, show.Queue},
		{"SENT", 19, true, 4, func(r rank) string { return show.Traffic(r.Sent) }},
		{"RECEIVED", 19, true, 4, func(r rank) string { return show.Traffic(r.Received) }},
		{"QUIET", 8, true, 3, show.Quiet},
		{"STALLS", 8, false, 2, func(r rank) string { return r.StalledSenders() }},
		{"DOING", 34, false, 0, func(r rank) string { return r.Doing() }},
	}
	var lines []string
	for _, run := range runs {
		style := bold
		if len(run.Deadlocked) > 0 {
			style = alarm
		}
		for _, finding := range run.Findings {
			for _, line := range wrap(finding, width) {
				lines = append(lines, style.Styled(line))
			}
		}
		for _, group := range run.Summary(show.Elsewhere) {
			lines = append(lines, wrap(group, width)...)
		}
		lines = append(lines, columns.lines(run.Ranks, width)...)
	}
	return lines
}
