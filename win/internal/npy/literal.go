package npy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// literal is a Python literal of the kinds that a header has.
type literal struct {
	kind   literalKind
	text   string    // of a str
	number int       // of an integer, or 1 for True
	items  []literal // of a tuple or a list; or the keys and values of a dict in turn
}

type literalKind uint8

const (
	missing literalKind = iota
	str
	integer
	boolean
	tuple
	list
	dict
)

// entry returns the value of a key in a dict.
func (l literal) entry(key string) literal {
	for i := 0; l.kind == dict && i+1 < len(l.items); i += 2 {
		if l.items[i].text == key {
			return l.items[i+1]
		}
	}
	return literal{}
}

// dimensions returns the lengths in a tuple, which is not nil even if there are none.
func (l literal) dimensions() (shape []int, valid bool) {
	shape = []int{}
	for _, item := range l.items {
		if item.kind != integer {
			return nil, false
		}
		shape = append(shape, item.number)
	}
	return shape, l.kind == tuple && len(shape) <= maxDimensions
}

// token matches one token, after any separators. Python 2 wrote u before some strings, and L after some integers.
var token = regexp.MustCompile(`^[\s,:]*(?:u?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(\d+)L?|(True|False|[][(){}]))`)

// parser holds the text that is left.
type parser struct{ rest string }

const maxDepth = 64

var (
	openers = map[string]literalKind{"(": tuple, "[": list, "{": dict}
	closers = map[string]literalKind{")": tuple, "]": list, "}": dict}
)

func parseLiteral(text string) (literal, error) {
	p := parser{text}
	l, closes, err := p.next(0)
	if err == nil && (closes != missing || strings.TrimSpace(p.rest) != "") {
		err = errors.New("it is not one Python literal")
	}
	return l, err
}

// next returns the next literal, or else the kind of literal that the next token closes.
func (p *parser) next(depth int) (l literal, closes literalKind, err error) {
	parts := token.FindStringSubmatch(p.rest)
	if parts == nil || depth > maxDepth {
		return l, missing, fmt.Errorf("cannot read %.20q", p.rest)
	}
	p.rest = p.rest[len(parts[0]):]
	switch quoted, digits, word := parts[1], parts[2], parts[3]; {
	case quoted != "":
		return literal{kind: str, text: quoted[1 : len(quoted)-1]}, missing, nil
	case digits != "":
		l.kind = integer
		l.number, err = strconv.Atoi(digits)
		return l, missing, err
	case word == "True":
		return literal{kind: boolean, number: 1}, missing, nil
	case word == "False":
		return literal{kind: boolean}, missing, nil
	case closers[word] != missing:
		return l, closers[word], nil
	default:
		l.kind = openers[word]
	}
	for {
		item, closes, err := p.next(depth + 1)
		switch {
		case err != nil || closes == l.kind:
			return l, missing, err
		case closes != missing:
			return l, missing, errors.New("its brackets do not match")
		}
		l.items = append(l.items, item)
	}
}
