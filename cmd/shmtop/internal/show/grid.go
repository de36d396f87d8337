package show

import (
	"io"
	"strings"

	"github.com/mattn/go-runewidth"
)

const (
	gap = "  "
	// A column of text is never wider than widestText, and never cut to less than narrowestText to fit a terminal.
	widestText    = 160
	narrowestText = 10
)

// column is a heading, and whether its cells are text, which may be cut, or figures, which line up on the right.
type column struct {
	heading string
	text    bool
}

func textColumn(heading string) column   { return column{heading, true} }
func figureColumn(heading string) column { return column{heading, false} }

// grid is a table in the making. Every cell passes through [Text] here.
type grid struct {
	columns []column
	rows    [][]string
}

func newGrid(columns ...column) *grid {
	headings := make([]string, len(columns))
	for i, c := range columns {
		headings[i] = c.heading
	}
	return &grid{columns, [][]string{headings}}
}

func (g *grid) add(cells ...string) {
	for i := range cells {
		cells[i] = runewidth.Truncate(Text(cells[i]), widestText, "…")
	}
	g.rows = append(g.rows, cells)
}

// write fits the table into a number of terminal cells, unless that is 0.
func (g *grid) write(w io.Writer, room int) {
	widths := g.widths(room)
	for _, row := range g.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if g.columns[i].text {
				cells[i] = runewidth.FillRight(runewidth.Truncate(cell, widths[i], "…"), widths[i])
			} else {
				cells[i] = runewidth.FillLeft(cell, widths[i])
			}
		}
		_, _ = io.WriteString(w, strings.TrimRight(strings.Join(cells, gap), " ")+"\n") // pages are built in memory
	}
}

// widths takes what does not fit from the widest columns of text.
func (g *grid) widths(room int) []int {
	widths := make([]int, len(g.columns))
	excess := len(gap)*(len(widths)-1) - room
	for i := range widths {
		for _, row := range g.rows {
			widths[i] = max(widths[i], runewidth.StringWidth(row[i]))
		}
		excess += widths[i]
	}
	for ; room > 0 && excess > 0; excess-- {
		widest, most := -1, narrowestText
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
