package live

import (
	"math"

	"charm.land/bubbles/v2/key"
	tea "charm.land/bubbletea/v2"
)

const longestFilter = 200 // characters

var (
	keyUp      = bind("↑ k", "move or scroll up", "up", "k")
	keyDown    = bind("↓ j", "move or scroll down", "down", "j")
	keyPageUp  = bind("PgUp b", "a page up", "pgup", "b")
	keyPageOn  = bind("PgDn Space", "a page down", "pgdown", "space")
	keyFirst   = bind("Home g", "to the top", "home", "g")
	keyLast    = bind("End G", "to the bottom", "end", "G")
	keyOpen    = bind("Enter → l", "open the selected job", "enter", "right", "l")
	keyBack    = bind("Esc ←", "go back, or clear the filter", "esc", "left", "backspace")
	keySection = bind("Tab", "next section of an opened job", "tab")
	keySort    = bind("s", "sort by the next column", "s")
	keyReverse = bind("r", "reverse the order", "r")
	keyFilter  = bind("/", "filter by job, user, command or pid", "/")
	keyHelp    = bind("? h", "show or hide this help", "?", "h", "f1")
	keyQuit    = bind("q Ctrl-C", "quit", "q", "ctrl+c")

	// The help lists these. Its own key is in the footer.
	listedKeys = []key.Binding{keyUp, keyDown, keyPageUp, keyPageOn, keyFirst, keyLast, keyOpen, keyBack, keySection,
		keySort, keyReverse, keyFilter, keyQuit}
)

func bind(label, meaning string, keys ...string) key.Binding {
	return key.NewBinding(key.WithKeys(keys...), key.WithHelp(label, meaning))
}

func (m *model) press(pressed tea.KeyPressMsg) tea.Cmd {
	pageHeight := m.bodyHeight()
	inList := !m.opened && !m.helping
	if inList {
		pageHeight = m.visibleRows()
	}
	switch {
	case pressed.String() == "ctrl+z":
		return tea.Suspend
	case m.typing && m.edit(pressed):
	case key.Matches(pressed, keyQuit):
		return tea.Quit
	case key.Matches(pressed, keyUp):
		m.move(-1)
	case key.Matches(pressed, keyDown):
		m.move(1)
	case key.Matches(pressed, keyPageUp):
		m.move(-pageHeight)
	case key.Matches(pressed, keyPageOn):
		m.move(pageHeight)
	case key.Matches(pressed, keyFirst):
		m.move(-math.MaxInt32)
	case key.Matches(pressed, keyLast):
		m.move(math.MaxInt32)
	case key.Matches(pressed, keyBack):
		m.back()
	case m.typing:
	case key.Matches(pressed, keyHelp):
		m.helping, m.page = !m.helping, page{}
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
		m.order, m.upward = (m.order+1)%len(orders), false
		m.sortRows()
	case key.Matches(pressed, keyReverse):
		m.upward = !m.upward
		m.sortRows()
	case key.Matches(pressed, keyFilter):
		m.typing = true
	}
}

func (m *model) back() {
	switch {
	case m.helping:
		m.helping, m.page = false, page{}
	case m.opened:
		m.opened = false
	default:
		m.typing = false
		m.setFilter("")
	}
}

// edit applies a key to the filter, and reports whether it was one for editing.
func (m *model) edit(pressed tea.KeyPressMsg) bool {
	switch pressed.String() {
	case "enter":
		m.typing = false
	case "backspace", "ctrl+h":
		text := []rune(m.filter)
		m.setFilter(string(text[:max(len(text)-1, 0)]))
	case "ctrl+u":
		m.setFilter("")
	case "left": // must not go back, which would lose the text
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
	m.filter = string(text[:min(len(text), longestFilter)])
	m.arrange()
}
