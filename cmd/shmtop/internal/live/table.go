package live

import (
	"slices"
	"strings"
)

const columnGap = 2

// column is one column of a table of T.
type column[T any] struct {
	title string
	// width is the least that the column takes. The last one also takes what is left of the line.
	width int
	right bool
	// spare columns are left out of a narrow table, those with the highest number first.
	spare int
	cell  func(T) string
}

type table[T any] []column[T]

// fit returns the columns that have room in a line.
func (t table[T]) fit(width int) table[T] {
	t = slices.Clone(t)
	for {
		left, sparest := width+columnGap, 0
		for i, c := range t {
			left -= c.width + columnGap
			if c.spare > t[sparest].spare {
				sparest = i
			}
		}
		if left >= 0 || t[sparest].spare == 0 {
			if end := &t[len(t)-1]; !end.right {
				end.width += max(left, 0)
			}
			return t
		}
		t = slices.Delete(t, sparest, sparest+1)
	}
}

func (t table[T]) header() string {
	return bold.Styled(t.line(func(c column[T]) string { return c.title }))
}

func (t table[T]) row(item T) string {
	return t.line(func(c column[T]) string { return c.cell(item) })
}

// lines is the whole table.
func (t table[T]) lines(items []T, width int) []string {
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
		pad := padRight
		if c.right {
			pad = padLeft
		}
		parts[i] = pad(cut(text(c), c.width), c.width)
	}
	return strings.Join(parts, spaces(columnGap))
}
