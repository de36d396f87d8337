package codec

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	digestSize = 8
	maxName    = 90
	// MaxHeader is the size of the longest header, which is the part of a message that CheckType needs.
	MaxHeader = digestSize + 1 + maxName
)

// schema describes a type whose values are sent whole, or held by an interface.
type schema struct {
	// err says why the type cannot travel. The type then has a header, and nothing else.
	err    *Error
	header []byte
	layout *layout
	// mayHavePointers is set if a value can hold a pointer, within an interface or not.
	mayHavePointers bool
	// descriptor is set once the type has been in an interface. See dynamic.go.
	descriptor atomic.Pointer[[]byte]
}

// schemas maps each reflect.Type that has been asked for to its *schema.
var schemas sync.Map

func schemaOf(t reflect.Type) *schema {
	known, found := schemas.Load(t)
	if !found {
		known, _ = schemas.LoadOrStore(t, newSchema(t))
	}
	return known.(*schema)
}

func newSchema(t reflect.Type) *schema {
	s, digest := &schema{}, fnv.New64a()
	if refused := findRefusal(t); refused != nil && !hasMarshaler(t) {
		if strings.Contains(refused.Path, ".") {
			refused.Reason += `, or leave the field out with the tag onecopy:"-"`
		}
		s.err = newError(t, refused)
	} else {
		s.layout = layoutOf(t)
		s.describe(digest, s.layout, map[*layout]int{})
	}
	name := t.String()
	name = name[:min(len(name), maxName)]
	s.header = binary.LittleEndian.AppendUint64(nil, digest.Sum64())
	s.header = append(append(s.header, byte(len(name))), name...)
	return s
}

// describe writes all that two ends must agree on. That includes the names of types and fields, but not those of
// packages, so that two programs can each declare the type. It numbers the layouts, because a type may be recursive.
func (s *schema) describe(w io.Writer, l *layout, numbers map[*layout]int) {
	if number, described := numbers[l]; described {
		fmt.Fprintf(w, "#%d;", number)
		return
	}
	numbers[l] = len(numbers)
	name, _, _ := strings.Cut(l.goType.Name(), "[") // type arguments come with the paths of their packages
	fmt.Fprintf(w, "%s %d %d %d{", name, l.goType.Kind(), l.kind, l.minBytes)
	if l.kind == pointerKind || l.kind == interfaceKind {
		s.mayHavePointers = true
	}
	for _, f := range l.fields {
		fmt.Fprintf(w, "%s:", f.name)
		s.describe(w, f.layout, numbers)
	}
	for _, part := range []*layout{l.key, l.elem} {
		if part != nil {
			s.describe(w, part, numbers)
		}
	}
	fmt.Fprint(w, "}")
}
