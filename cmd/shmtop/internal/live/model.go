package live

import (
	"errors"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// model is all that the view knows. Update changes it, and View only reads it.
type model struct {
	clock         func() time.Time
	width, height int

	report  *accounting.Report         // the latest that succeeded
	runs    map[string][]diagnosis.Run // those of report
	failure error                      // why the latest reading has no report
	// asked is the interval that the user chose, and interval the one that the sampler keeps.
	asked, interval time.Duration
	history         history

	order  int // index into orders
	upward bool
	filter string
	rows   []*accounting.Job // the jobs that pass the filter, in order
	top    int               // the first row on the screen

	// selected is one of rows, or nil if there are none. It outlives its job if the user chose it.
	selected *accounting.Job
	chosen   bool
	ended    time.Time // when the selected job was first missed; zero while it runs

	opened, helping, typing bool
	page                    page // the opened job or the help
}

// second is the message that keeps the sample's age current.
type second struct{}

func newModel(interval time.Duration, clock func() time.Time) *model {
	return &model{clock: clock, asked: interval, report: &accounting.Report{}}
}

func (m *model) Init() tea.Cmd { return nextSecond() }

func nextSecond() tea.Cmd {
	return tea.Tick(time.Second, func(time.Time) tea.Msg { return second{} })
}

func (m *model) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	var command tea.Cmd
	switch message := message.(type) {
	case second:
		return m, nextSecond()
	case sampler.Reading:
		m.take(message)
	case tea.WindowSizeMsg:
		m.width, m.height = message.Width, message.Height
	case tea.KeyPressMsg:
		command = m.press(message)
	case tea.PasteMsg:
		if m.typing {
			m.setFilter(m.filter + message.Content)
		}
	default:
		return m, nil
	}
	m.layOut()
	return m, command
}

// scopeEnded reports whether the one process, job or cgroup that is being sampled has gone.
func scopeEnded(err error) bool {
	return errors.Is(err, accounting.ErrNoProcess) || errors.Is(err, accounting.ErrNoJob) ||
		errors.Is(err, accounting.ErrNoCgroup)
}

func (m *model) take(reading sampler.Reading) {
	m.interval, m.failure = reading.Interval, nil
	switch {
	case scopeEnded(reading.Err):
		m.report = &accounting.Report{Host: m.report.Host, Memory: m.report.Memory, Time: m.clock()}
		m.chosen, m.runs = true, nil
	case reading.Err != nil:
		m.failure = reading.Err
		return
	default:
		m.report, m.runs = reading.Report, reading.Runs
	}
	m.follow()
	m.history.record(m.report, m.selected)
	m.arrange()
}

// follow finds the selected job in a new report.
func (m *model) follow() {
	if m.selected == nil {
		return
	}
	at := slices.IndexFunc(m.report.Jobs, func(job accounting.Job) bool { return job.ID == m.selected.ID })
	switch {
	case at >= 0:
		m.selected, m.ended = &m.report.Jobs[at], time.Time{}
	case !m.chosen:
		m.selected = nil
	case !m.hasEnded():
		m.ended = m.report.Time
	}
}

func (m *model) hasEnded() bool { return !m.ended.IsZero() }

// arrange filters and sorts the rows. If that hides the selected job, it selects the first.
func (m *model) arrange() {
	m.rows = nil
	for i := range m.report.Jobs {
		// An opened job stays open when the process that matched the filter exits.
		if job := &m.report.Jobs[i]; matches(job, m.filter) || m.opened && job == m.selected {
			m.rows = append(m.rows, job)
		}
	}
	if m.hasEnded() && (m.opened || matches(m.selected, m.filter)) {
		m.rows = append(m.rows, m.selected)
	}
	m.sortRows()
	if m.cursor() < 0 {
		m.selected, m.chosen, m.ended = nil, false, time.Time{}
		if len(m.rows) > 0 {
			m.selected = m.rows[0]
		}
	}
}

// cursor is the index of the selected row, or -1.
func (m *model) cursor() int { return slices.Index(m.rows, m.selected) }

// move scrolls the page if one is showing, and otherwise moves the selection.
func (m *model) move(by int) {
	if m.opened || m.helping {
		m.page.top += by
		return
	}
	if m.selected == nil {
		return
	}
	next := m.rows[clamp(m.cursor()+by, 0, len(m.rows)-1)]
	m.chosen = true
	if next != m.selected {
		m.selected, m.ended = next, time.Time{}
		m.arrange()
	}
}

// layOut renders the page, so that the passing seconds need not, and keeps the scrolling within bounds.
func (m *model) layOut() {
	switch {
	case m.helping:
		m.page.fill(helpSections(m.width), m.bodyHeight())
	case m.opened:
		m.page.fill(m.detailSections(), m.bodyHeight())
	}
	visible, cursor := m.visibleRows(), m.cursor()
	m.top = clamp(clamp(m.top, cursor-visible+1, cursor), 0, len(m.rows)-visible)
}

// clamp prefers low where the bounds cross.
func clamp(value, low, high int) int { return max(low, min(value, high)) }
