package codec

import (
	"reflect"
	"sync"
	"time"
)

// kind says how the values of a type are encoded.
type kind uint8

const (
	plainKind kind = iota // has no pointers, and is copied as memory
	stringKind
	structKind
	arrayKind
	sliceKind
	pointerKind
	mapKind
	interfaceKind
	timeKind
	locationKind
	marshalerKind
)

// layout is what the encoder and the decoder need to know of a type. Each type has one, which never changes.
type layout struct {
	goType reflect.Type
	kind   kind
	size   int // in memory
	// minBytes is the least that a value takes in a message, without what its pointers, slices and maps refer to. It is 0
	// only if size is.
	minBytes  int
	fields    []field // of a struct, without those that are left out or have no size
	key, elem *layout
	// unnamed is the type by which pointers and maps are told apart. It is the same for a named type and its definition.
	unnamed reflect.Type
}

type field struct {
	name   string
	offset int
	layout *layout
}

// compiler holds the layouts of all types that have been met.
var compiler = layoutCompiler{layouts: map[reflect.Type]*layout{}}

type layoutCompiler struct {
	mu      sync.Mutex
	layouts map[reflect.Type]*layout
	// unlinked are the pointers, slices and maps that lack their elem. A recursive type is complete only after them.
	unlinked []*layout
}

// layoutOf returns the layout of a type that findRefusal has accepted.
func layoutOf(t reflect.Type) *layout {
	c := &compiler
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.compile(t)
	for len(c.unlinked) > 0 {
		next := c.unlinked[0]
		c.unlinked = c.unlinked[1:]
		c.link(next)
	}
	return l
}

func (c *layoutCompiler) link(l *layout) {
	t := l.goType
	l.elem = c.compile(t.Elem())
	switch l.kind {
	case pointerKind, locationKind:
		l.unnamed = reflect.PointerTo(t.Elem())
	case mapKind:
		l.key, l.unnamed = c.compile(t.Key()), reflect.MapOf(t.Key(), t.Elem())
	}
}

var referenceKinds = map[reflect.Kind]kind{reflect.Pointer: pointerKind, reflect.Slice: sliceKind, reflect.Map: mapKind}

func (c *layoutCompiler) compile(t reflect.Type) *layout {
	if known := c.layouts[t]; known != nil {
		return known
	}
	l := &layout{goType: t, size: int(t.Size()), minBytes: 1}
	c.layouts[t] = l
	referenceKind, isReference := referenceKinds[t.Kind()]
	switch {
	case l.size == 0, t.Kind() <= reflect.Complex128:
		l.minBytes = l.size
	case needsMarshaler(t):
		l.kind = marshalerKind
	case t.Kind() == reflect.Struct && t.ConvertibleTo(reflect.TypeFor[time.Time]()):
		l.kind, l.elem = timeKind, c.compile(reflect.TypeFor[*time.Location]())
	case t == reflect.TypeFor[*time.Location]():
		l.kind = locationKind
		c.unlinked = append(c.unlinked, l)
	case isReference:
		l.kind = referenceKind
		c.unlinked = append(c.unlinked, l)
	case t.Kind() == reflect.String:
		l.kind = stringKind
	case t.Kind() == reflect.Interface:
		l.kind = interfaceKind
	case t.Kind() == reflect.Array:
		l.elem = c.compile(t.Elem())
		l.minBytes = t.Len() * l.elem.minBytes
		if l.elem.kind != plainKind {
			l.kind = arrayKind
		}
	default:
		c.compileStruct(l)
	}
	return l
}

func (c *layoutCompiler) compileStruct(l *layout) {
	fieldBytes := 0
	for f := range l.goType.Fields() {
		if f.Type.Size() == 0 {
			continue
		}
		if isLeftOut(f) {
			l.kind = structKind
			continue
		}
		part := c.compile(f.Type)
		l.fields = append(l.fields, field{f.Name, int(f.Offset), part})
		fieldBytes += part.minBytes
		if part.kind != plainKind {
			l.kind = structKind
		}
	}
	l.minBytes = max(fieldBytes, 1)
	if l.kind == plainKind {
		l.minBytes = l.size
	}
}
