package show

import (
	"io"
	"strings"
)

const (
	gap = "  "
	// A text column is at most maxTextWidth cells wide. To fit a terminal it is narrowed, but not below minTextWidth.
	maxTextWidth = 160
	minTextWidth = 10
)

// Column describes one column of a grid. Text is aligned to the left and may be truncated. Figures are aligned to the
// right.
type Column struct {
	heading string
	text    bool
}

// TextColumn returns a column of text.
func TextColumn(heading string) Column { return Column{heading, true} }

// FigureColumn returns a column of figures.
func FigureColumn(heading string) Column { return Column{heading, false} }

// Grid builds a table whose columns are as wide as their contents. It escapes every cell with [Text].
type Grid struct {
	columns []Column
	rows    [][]string
}

// NewGrid returns a table that has only its headings.
func NewGrid(columns ...Column) *Grid {
	headings := make([]string, len(columns))
	for i, c := range columns {
		headings[i] = c.heading
	}
	return &Grid{columns, [][]string{headings}}
}

// Add adds a row.
func (g *Grid) Add(cells ...string) {
	for i := range cells {
		cells[i] = Truncate(Text(cells[i]), maxTextWidth)
	}
	g.rows = append(g.rows, cells)
}

// Write writes the table to a buffer, narrowed to room terminal cells. A room of 0 means no limit.
func (g *Grid) Write(w io.Writer, room int) {
	widths := g.widths(room)
	for _, row := range g.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if g.columns[i].text {
				cells[i] = PadRight(Truncate(cell, widths[i]), widths[i])
			} else {
				cells[i] = PadLeft(cell, widths[i])
			}
		}
		_, _ = io.WriteString(w, strings.TrimRight(strings.Join(cells, gap), " ")+"\n") // w is always a buffer in memory
	}
}

// widths returns the width of each column. If the table is wider than room, the widest text columns give up the excess.
func (g *Grid) widths(room int) []int {
	widths := make([]int, len(g.columns))
	excess := len(gap)*(len(widths)-1) - room
	for i := range widths {
		for _, row := range g.rows {
			widths[i] = max(widths[i], Width(row[i]))
		}
		excess += widths[i]
	}
	for ; room > 0 && excess > 0; excess-- {
		widest, most := -1, minTextWidth
		for i, c := range g.columns {
			if c.text && widths[i] > most {
				widest, most = i, widths[i]
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}
	return widths
}
