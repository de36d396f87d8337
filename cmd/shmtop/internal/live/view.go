package live

import (
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// frameHeight is the two status lines above the body plus the line of keys below it. A very short screen has no frame.
const frameHeight = 3

func (m *model) framed() bool { return m.height > frameHeight+1 }

func (m *model) bodyHeight() int {
	if m.framed() {
		return m.height - frameHeight
	}
	return m.height
}

func (m *model) View() tea.View {
	var lines []string
	if m.opened || m.showingHelp {
		lines = m.page.lines[m.page.top:]
	} else {
		lines = m.list()
	}
	lines = resize(lines, m.bodyHeight())
	if m.framed() {
		lines = slices.Concat([]string{m.heading(), m.notice()}, lines, []string{m.footer()})
	}
	for i, line := range lines {
		lines[i] = show.Truncate(line, m.width)
	}
	view := tea.NewView(strings.Join(lines, "\n"))
	view.AltScreen = true
	return view
}

// resize returns a copy of lines, cut or padded to a height.
func resize(lines []string, height int) []string {
	resized := make([]string, height)
	copy(resized, lines)
	return resized
}

func (m *model) heading() string {
	jobs := m.report.Jobs
	host, _, _ := strings.Cut(m.report.Host, ".")
	text := bold.Styled("shmtop") + " " + show.Truncate(escape(host), m.width/6) + "  " + show.Count(len(jobs), "job", "jobs")
	if used := sum(jobs, total); used.bytes != nil {
		text += ": " + bold.Styled(used.String())
		if m.report.Memory > 0 {
			text += " of " + size.Format(m.report.Memory)
		}
		text += ", sharing saves " + healthy.Styled(sum(jobs, saving).String())
	}
	age := max(m.clock().Sub(m.report.Time), 0).Truncate(time.Second)
	style := faint
	if age > 2*m.interval+time.Second {
		style = warning
	}
	return justify(text, style.Styled(age.String()+" ago"), m.width)
}

// notice returns the second status line: warnings about the figures, or else a hint on how to read them.
func (m *model) notice() string {
	var notes []string
	if m.failure != nil {
		notes = append(notes, alarm.Styled("Sampling failed: "+escape(m.failure.Error())))
	}
	if m.hasEnded() {
		notes = append(notes, warning.Styled(show.Truncate(escape(m.selected.ID), m.width/2)+" ended at "+m.ended.Local().Format(time.TimeOnly)+"."))
	}
	if m.interval > m.asked+m.asked/2 {
		notes = append(notes, warning.Styled("Sampling slowed to every "+m.interval.Round(100*time.Millisecond).String()+" to spare the CPU."))
	}
	if len(notes) == 0 && len(m.report.Jobs) > 0 {
		if m.cgroupsOnly() {
			return faint.Styled("These are the kernel's figures for each job's cgroup.")
		}
		if !sum(m.report.Jobs, total).exact {
			return faint.Styled("≥ is a lower bound and ? is unknown. Open a job to see why.")
		}
	}
	return strings.Join(notes, " ")
}

func (m *model) footer() string {
	if m.opened || m.showingHelp {
		position := ""
		if shown, all := m.page.top+m.bodyHeight(), len(m.page.lines); all > m.bodyHeight() {
			position = fmt.Sprintf("lines %d-%d of %d", m.page.top+1, shown, all)
		}
		return justify(hints("Esc back", "↑↓ scroll", "Tab section", "? help", "q quit"), faint.Styled(position), m.width)
	}
	left := hints("Enter open", "s sort", "r reverse", "/ filter", "? help", "q quit")
	switch {
	case m.typing:
		left = "/" + escape(m.filter) + highlight.Styled(" ") + "  " + hints("Enter keep", "Esc clear")
	case m.filter != "":
		left = warning.Styled("/"+escape(m.filter)) + "  " + hints("Esc clear", "Enter open", "? help", "q quit")
	case show.Width(left) > m.width-len("100/100 "):
		left = hints("? help", "q quit")
	}
	return justify(left, faint.Styled(fmt.Sprintf("%d/%d", m.cursor()+1, len(m.rows))), m.width)
}

// hints formats pairs such as "q quit", each a key and its action.
func hints(pairs ...string) string {
	styled := make([]string, len(pairs))
	for i, pair := range pairs {
		key, action, _ := strings.Cut(pair, " ")
		styled[i] = accent.Styled(key) + " " + faint.Styled(action)
	}
	return strings.Join(styled, "  ")
}
