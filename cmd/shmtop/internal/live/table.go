package live

import (
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

const columnGap = 2

// column is one column of a table of T.
type column[T any] struct {
	title string
	// width is the column's minimum width. The last column also takes the rest of the line.
	width int
	// alignRight is set for figures.
	alignRight bool
	// dropRank orders the columns that a narrow table leaves out: the highest goes first. A column with 0 is never left
	// out.
	dropRank int
	cell     func(T) string
}

// table is a table of T whose columns have fixed widths, so that they do not move from one sample to the next.
type table[T any] []column[T]

// fit returns the columns that fit in a line of the given width.
func (t table[T]) fit(width int) table[T] {
	t = slices.Clone(t)
	for {
		left, next := width+columnGap, 0
		for i, c := range t {
			left -= c.width + columnGap
			if c.dropRank > t[next].dropRank {
				next = i
			}
		}
		if left >= 0 || t[next].dropRank == 0 {
			if end := &t[len(t)-1]; !end.alignRight {
				end.width += max(left, 0)
			}
			return t
		}
		t = slices.Delete(t, next, next+1)
	}
}

func (t table[T]) header() string {
	return bold.Styled(t.line(func(c column[T]) string { return c.title }))
}

func (t table[T]) row(item T) string {
	return t.line(func(c column[T]) string { return c.cell(item) })
}

// lines returns the header and a row for each item, or nothing if there are no items.
func (t table[T]) lines(items []T, width int) []string {
	if len(items) == 0 {
		return nil
	}
	t = t.fit(width)
	lines := []string{t.header()}
	for _, item := range items {
		lines = append(lines, t.row(item))
	}
	return lines
}

func (t table[T]) line(text func(column[T]) string) string {
	parts := make([]string, len(t))
	for i, c := range t {
		pad := show.PadRight
		if c.alignRight {
			pad = show.PadLeft
		}
		parts[i] = pad(show.Truncate(text(c), c.width), c.width)
	}
	return strings.Join(parts, strings.Repeat(" ", columnGap))
}
