package live

import (
	"math"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
)

const maxFilterLength = 200 // characters

var (
	keyUp       = bind("↑ k", "move or scroll up", "up", "k")
	keyDown     = bind("↓ j", "move or scroll down", "down", "j")
	keyPageUp   = bind("PgUp b", "a page up", "pgup", "b")
	keyPageDown = bind("PgDn Space", "a page down", "pgdown", "space")
	keyFirst    = bind("Home g", "to the top", "home", "g")
	keyLast     = bind("End G", "to the bottom", "end", "G")
	keyOpen     = bind("Enter → l", "open the selected job", "enter", "right", "l")
	keyBack     = bind("Esc ←", "go back, or clear the filter", "esc", "left", "backspace")
	keySection  = bind("Tab", "next section of an opened job", "tab")
	keySort     = bind("s", "sort by the next column", "s")
	keyReverse  = bind("r", "reverse the order", "r")
	keyFilter   = bind("/", "filter by job, user, command or pid", "/")
	keyHelp     = bind("? h", "show or hide this help", "?", "h", "f1")
	keyQuit     = bind("q Ctrl-C", "quit", "q", "ctrl+c")

	// listedKeys are the keys that the help lists. The key for the help itself is shown in the footer.
	listedKeys = []key.Binding{keyUp, keyDown, keyPageUp, keyPageDown, keyFirst, keyLast, keyOpen, keyBack, keySection,
		keySort, keyReverse, keyFilter, keyQuit}
)

func bind(label, meaning string, keys ...string) key.Binding {
	return key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, meaning))
}

func (m *model) press(pressed tea.KeyPressMsg) tea.Cmd {
	edited := m.typing && m.editFilter(pressed)
	pageHeight := m.bodyHeight()
	inList := !m.opened && !m.showingHelp
	if inList {
		pageHeight = m.visibleRows()
	}
	switch {
	case pressed.String() == "ctrl+z":
		return tea.Suspend
	case edited:
	case key.Matches(pressed, keyQuit):
		return tea.Quit
	case key.Matches(pressed, keyUp):
		m.move(-1)
	case key.Matches(pressed, keyDown):
		m.move(1)
	case key.Matches(pressed, keyPageUp):
		m.move(-pageHeight)
	case key.Matches(pressed, keyPageDown):
		m.move(pageHeight)
	case key.Matches(pressed, keyFirst):
		m.move(-math.MaxInt32)
	case key.Matches(pressed, keyLast):
		m.move(math.MaxInt32)
	case key.Matches(pressed, keyBack):
		m.back()
	case m.typing: // the remaining keys do nothing while a filter is being typed
	case key.Matches(pressed, keyHelp):
		m.showingHelp, m.page = !m.showingHelp, page{}
	case inList:
		m.pressInList(pressed)
	case key.Matches(pressed, keySection):
		m.page.nextSection(pageHeight)
	}
	return nil
}

func (m *model) pressInList(pressed tea.KeyPressMsg) {
	switch {
	case key.Matches(pressed, keyOpen) && m.selected != nil:
		m.opened, m.chosen, m.page = true, true, page{}
	case key.Matches(pressed, keySort):
		m.order, m.reversed = (m.order+1)%len(orders), false
		m.sortRows()
	case key.Matches(pressed, keyReverse):
		m.reversed = !m.reversed
		m.sortRows()
	case key.Matches(pressed, keyFilter):
		m.typing = true
	}
}

func (m *model) back() {
	switch {
	case m.showingHelp:
		m.showingHelp, m.page = false, page{}
	case m.opened:
		m.opened = false
	default:
		m.typing = false
		m.setFilter("")
	}
}

// editFilter applies a key to the filter that is being typed, and reports whether it was an editing key.
func (m *model) editFilter(pressed tea.KeyPressMsg) bool {
	switch pressed.String() {
	case "enter":
		m.typing = false
	case "backspace", "ctrl+h":
		text := []rune(m.filter)
		m.setFilter(string(text[:max(len(text)-1, 0)]))
	case "ctrl+u":
		m.setFilter("")
	case "left": // ignored, because going back would discard the filter
	default:
		if pressed.Text == "" {
			return false
		}
		m.setFilter(m.filter + pressed.Text)
	}
	return true
}

func (m *model) setFilter(filter string) {
	text := []rune(filter)
	m.filter = string(text[:min(len(text), maxFilterLength)])
	m.arrange()
}
