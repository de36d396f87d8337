package live

import (
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/sampler"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// model is the state of the view. Update changes it and View only reads it, both on Bubble Tea's goroutine.
type model struct {
	clock         func() time.Time
	width, height int

	report  *accounting.Report         // from the latest reading that succeeded
	runs    map[string][]diagnosis.Run // the onecopy programs in that report
	failure error                      // why the latest reading has no report
	// asked is the interval that the user chose, and interval the one that the sampler keeps.
	asked, interval time.Duration
	history         history

	order    int // index into orders
	reversed bool
	filter   string
	rows     []*accounting.Job // the jobs that pass the filter, in order
	top      int               // the first row on the screen

	// selected is one of rows, or nil if there are none. chosen says that the user selected it, in which case it stays
	// in the list after its job has ended.
	selected *accounting.Job
	chosen   bool
	ended    time.Time // when the selected job was first missed; zero while it runs

	opened, showingHelp, typing bool
	page                        page // the opened job or the help
}

// tick is the message, sent once a second, that keeps the displayed age of the sample current.
type tick struct{}

func newModel(interval time.Duration, clock func() time.Time) *model {
	return &model{clock: clock, asked: interval, report: &accounting.Report{}}
}

func (m *model) Init() tea.Cmd { return nextTick() }

func nextTick() tea.Cmd {
	return tea.Tick(time.Second, func(time.Time) tea.Msg { return tick{} })
}

func (m *model) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	var command tea.Cmd
	switch message := message.(type) {
	case tick:
		return m, nextTick()
	case sampler.Reading:
		m.addReading(message)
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

// addReading makes a new reading the one that is shown. After a failure, the previous report stays on the screen.
func (m *model) addReading(reading sampler.Reading) {
	m.interval = reading.Interval
	m.failure = nil
	switch {
	case reading.JobGone():
		m.report = &accounting.Report{Host: m.report.Host, Memory: m.report.Memory, Time: m.clock()}
		m.runs = nil
		m.chosen = true
	case reading.Err != nil:
		m.failure = reading.Err
		return
	default:
		m.report, m.runs = reading.Report, reading.Runs
	}
	m.findSelected()
	m.history.record(m.report, m.selected)
	m.arrange()
}

// findSelected points selected at the same job in a new report, or notes that the job has ended.
func (m *model) findSelected() {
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
	if m.opened || m.showingHelp {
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

// layOut renders the open page once, so that a tick need not render it again. It also keeps scrolling within bounds.
func (m *model) layOut() {
	switch {
	case m.showingHelp:
		m.page.fill(helpSections(m.width), m.bodyHeight())
	case m.opened:
		m.page.fill(m.detailSections(), m.bodyHeight())
	}
	visible, cursor := m.visibleRows(), m.cursor()
	m.top = clamp(clamp(m.top, cursor-visible+1, cursor), 0, len(m.rows)-visible)
}

// clamp limits value to the range from low to high. It returns low if the range is empty.
func clamp(value, low, high int) int { return max(low, min(value, high)) }
