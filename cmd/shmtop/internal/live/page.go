package live

// section is the lines of one part of a page, starting with its title. An empty section is left out.
type section []string

func titled(title string, width int, lines []string) section {
	if len(lines) == 0 {
		return nil
	}
	return append(section{rule(bold.Styled(title), width)}, lines...)
}

// page is a scrollable series of sections.
type page struct {
	lines  []string
	starts []int // the first line of each section
	top    int
}

func (p *page) fill(sections []section, height int) {
	p.lines, p.starts = nil, nil
	for _, lines := range sections {
		if len(lines) > 0 {
			p.starts = append(p.starts, len(p.lines))
			p.lines = append(p.lines, lines...)
		}
	}
	p.top = clamp(p.top, 0, len(p.lines)-height)
}

// nextSection scrolls to the next section, and from the end back to the first.
func (p *page) nextSection(height int) {
	for _, start := range p.starts {
		if start > p.top && p.top+height < len(p.lines) {
			p.top = start
			return
		}
	}
	p.top = 0
}
