package hostlist

import (
	"fmt"
	"strconv"
	"strings"
)

// span is the numbers from first to last, padded with zeros to a width.
type span struct{ first, last, width int }

// piece is some text, and the numbers in the brackets after it.
type piece struct {
	text  string
	spans []span
}

// expand calls visit for each name that a pattern such as "rack[1-2]n[01-16,20]" stands for. It checks the number of
// names before it generates any.
func expand(pattern string, visit func(name string) error) error {
	var pieces []piece
	names, length, rest := 1, 0, pattern
	for {
		text, after, opened := strings.Cut(rest, "[")
		length += len(text)
		if length > maxNameLength {
			return nameTooLong(pattern)
		}
		if !opened {
			return combine("", pieces, rest, visit)
		}
		numbers, after, closed := strings.Cut(after, "]")
		if !closed {
			return fmt.Errorf("%.60q has a [ without a ]", pattern)
		}
		spans, count, err := parseSpans(numbers)
		if err == nil && count > MaxHosts/names {
			err = errTooManyHosts
		}
		if err != nil {
			return fmt.Errorf("%.60q: %w", pattern, err)
		}
		pieces = append(pieces, piece{text, spans})
		names *= count
		length++ // a number has at least one digit
		rest = after
	}
}

// parseSpans reads the text between brackets, such as "01-16,20", and counts the numbers in it.
func parseSpans(numbers string) (spans []span, count int, err error) {
	const digits = 9 // so that a number fits any int
	for item := range strings.SplitSeq(numbers, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		from, to = strings.TrimSpace(from), strings.TrimSpace(to)
		if from == "" || to == "" || strings.Trim(from+to, "0123456789") != "" {
			return nil, 0, fmt.Errorf("%.60q is not a number or a range such as 01-16", item)
		}
		if len(from) > digits || len(to) > digits {
			return nil, 0, fmt.Errorf("the limit is %d hosts, with numbers of %d digits", MaxHosts, digits)
		}
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(to)
		if last < first {
			return nil, 0, fmt.Errorf("the range %s-%s runs backwards", from, to)
		}
		count += last - first + 1
		if count > MaxHosts {
			return nil, 0, errTooManyHosts
		}
		spans = append(spans, span{first, last, len(from)})
	}
	return spans, count, nil
}

// combine calls visit for each name in the Cartesian product of the pieces.
func combine(prefix string, pieces []piece, suffix string, visit func(string) error) error {
	if len(pieces) == 0 {
		return visit(prefix + suffix)
	}
	for _, s := range pieces[0].spans {
		for n := s.first; n <= s.last; n++ {
			if err := combine(fmt.Sprintf("%s%s%0*d", prefix, pieces[0].text, s.width, n), pieces[1:], suffix, visit); err != nil {
				return err
			}
		}
	}
	return nil
}
