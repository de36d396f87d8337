package codec

import (
	"reflect"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// maxDepth bounds the nesting of slices, maps and interfaces, and so the stack.
	maxDepth = 10_000
	// deferDepth is the depth from which the target of a pointer is deferred, to be handled at depth 0 after the value.
	// So a chain of pointers may have any length.
	deferDepth = 100
)

// The number that a pointer or map begins with.
const (
	nilReference = iota
	newReference
	firstKnownReference
)

// reference is a pointer or a map of the value. The layout is that of the pointer or map, and not of its target.
type reference struct {
	target address
	layout *layout
}

type encoder struct {
	output
	depth    int
	aliases  aliases
	deferred []reference
	// open are the slices that are being encoded, the outermost first.
	open []typedSlice
	// sizes has the encoded size of each long slice that holds no new pointer or map, and so takes as much again when it
	// recurs. A value in which slices recur at each level is thereby refused without a visit to all of its copies.
	sizes map[typedSlice]int
}

type typedSlice struct {
	sliceHeader
	layout *layout
}

const longSlice = 64 * size.KiB

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// Encode returns the message for a value, or an *Error.
func Encode[T any](v *T) (*Buffer, error) { return encode(reflect.TypeFor[T](), addressOf(v)) }

func encode(t reflect.Type, value address) (*Buffer, error) {
	s := schemaOf(t)
	if s.err != nil {
		return nil, s.refusal()
	}
	e := encoders.Get().(*encoder)
	failed := e.pass(s, value, 0, span{})
	if failed == nil {
		if interior, found := e.aliases.findInterior(); found {
			failed = e.pass(s, value, 0, interior) // fails at that pointer, and so finds its path
		}
	}
	for failed == nil && e.dropped > 0 {
		// The size can differ a little between passes, with the order of a map's entries.
		failed = e.pass(s, value, e.size()+e.size()/64, span{})
	}
	message := e.buffer
	message.Bytes = e.bytes
	e.output = output{}
	e.forget()
	encoders.Put(e)
	if failed != nil {
		message.Release()
		return nil, failed.in(t)
	}
	return message, nil
}

// forget drops what the encoder knows of a value, so that the pool keeps no part of it alive.
func (e *encoder) forget() {
	e.aliases.reset()
	e.depth, e.deferred, e.open, e.sizes = 0, nil, emptied(e.open), nil
}

// pass encodes the whole value once, and fails at a pointer whose target is refused.
func (e *encoder) pass(s *schema, value address, capacity int, refused span) *failure {
	if e.buffer != nil {
		e.buffer.Release()
		e.forget()
	}
	e.reset(capacity)
	e.aliases.refused, e.aliases.recordsSlices = refused, s.mayHavePointers
	write(&e.output, s.header)
	if failed := e.value(s.layout, value); failed != nil {
		return failed
	}
	for len(e.deferred) > 0 {
		next := e.deferred[0]
		e.deferred = e.deferred[1:]
		if failed := e.value(next.layout.elem, next.target); failed != nil {
			return failed.within(omittedSteps)
		}
	}
	return nil
}

func (e *encoder) value(l *layout, a address) (failed *failure) {
	switch l.kind {
	case plainKind:
		write(&e.output, a.bytes(l.size))
	case stringKind:
		e.writeString(*at[string](a))
	case structKind:
		failed = e.fields(l, a)
	case arrayKind:
		failed = e.elements(l.elem, a, l.size/l.elem.size)
	case timeKind:
		failed = e.time(l, a)
	case locationKind:
		failed = e.location(l, *at[*time.Location](a))
	case marshalerKind:
		failed = e.marshal(l, a)
	default:
		failed = e.nested(l, a)
	}
	if failed == nil && e.isTooLarge() {
		return failf(l.goType, "takes the message beyond the limit of %s: send the value in parts, or its numbers with Send", size.Format(MaxSize))
	}
	return failed
}

// nested encodes the kinds by which a type can be recursive.
func (e *encoder) nested(l *layout, a address) (failed *failure) {
	if e.depth == maxDepth {
		return failf(l.goType, "lies within %d slices, maps and interfaces, which is the limit: link the levels by pointers", maxDepth)
	}
	e.depth++
	switch l.kind {
	case sliceKind:
		failed = e.slice(l, *at[sliceHeader](a))
	case pointerKind:
		failed = e.pointer(l, *at[address](a))
	case mapKind:
		failed = e.entries(l, a)
	default:
		failed = e.dynamic(l, a)
	}
	e.depth--
	return failed
}

func (e *encoder) fields(l *layout, a address) *failure {
	if len(l.fields) == 0 {
		e.writeNumber(0)
	}
	for _, f := range l.fields {
		if failed := e.value(f.layout, a.plus(f.offset)); failed != nil {
			return failed.within("." + f.name)
		}
	}
	return nil
}

func (e *encoder) elements(elem *layout, first address, n int) *failure {
	if elem.kind == plainKind {
		write(&e.output, first.bytes(n*elem.size))
		return nil
	}
	for i := range n {
		if failed := e.value(elem, first.plus(i*elem.size)); failed != nil {
			return failed.atIndex(i)
		}
	}
	return nil
}

func (e *encoder) slice(l *layout, s sliceHeader) *failure {
	if s.first.isNil() {
		e.writeNumber(0)
		return nil
	}
	e.writeNumber(uint64(s.length) + 1)
	e.aliases.addSlice(s.first, s.length*l.elem.size)
	if l.elem.kind == plainKind {
		return e.elements(l.elem, s.first, s.length)
	}
	return e.deepSlice(typedSlice{s, l})
}

// deepSlice encodes the elements of a slice, which may hold further slices.
func (e *encoder) deepSlice(s typedSlice) *failure {
	// A cycle of slices repeats itself, so one comparison at each level finds it, as in Floyd's algorithm.
	if len(e.open) > deferDepth && e.open[len(e.open)/2] == s {
		return failf(s.layout.goType, "holds itself: make the cycle with a pointer or a map")
	}
	fits := e.reserve(e.sizes[s])
	if !fits {
		return nil
	}
	start, references := e.size(), len(e.aliases.known)
	e.open = append(e.open, s)
	failed := e.elements(s.layout.elem, s.first, s.length)
	e.open = e.open[:len(e.open)-1]
	if bytes := e.size() - start; bytes >= longSlice && len(e.aliases.known) == references {
		if e.sizes == nil {
			e.sizes = map[typedSlice]int{}
		}
		e.sizes[s] = bytes
	}
	return failed
}

// reference writes the number that a pointer or map begins with, and reports whether its contents must follow.
func (e *encoder) reference(l *layout, target address) (isNew bool) {
	number := nilReference
	if !target.isNil() {
		number = e.aliases.number(reference{target, l})
	}
	e.writeNumber(uint64(number))
	return number == newReference
}

func (e *encoder) pointer(l *layout, target address) *failure {
	if !e.reference(l, target) {
		return nil
	}
	if !e.aliases.addTarget(l.elem, target) {
		return failf(l.goType, "points to a field or element of another part of the value, which its copy would not: "+
			"store an index, or allocate the target separately")
	}
	if e.depth >= deferDepth {
		e.deferred = append(e.deferred, reference{target, l})
		return nil
	}
	return e.value(l.elem, target)
}

func (e *encoder) entries(l *layout, a address) *failure {
	if !e.reference(l, *at[address](a)) {
		return nil
	}
	if l.unnamed == objectType {
		return e.object(l, *at[map[string]any](a))
	}
	m := a.value(l.goType)
	e.writeNumber(uint64(m.Len()))
	if m.Len() == 0 {
		return nil
	}
	key, keyAddress := newValue(l.key)
	elem, elemAddress := newValue(l.elem)
	for entry := m.MapRange(); entry.Next(); {
		key.SetIterKey(entry)
		elem.SetIterValue(entry)
		if failed := e.value(l.key, keyAddress); failed != nil {
			return failed.within(" (the map's key)")
		}
		if failed := e.value(l.elem, elemAddress); failed != nil {
			return failed.atKey(key)
		}
	}
	return nil
}

// objectType is the map that JSON is decoded into. Such maps are many and small, so they are handled without reflection.
var objectType = reflect.TypeFor[map[string]any]()

func (e *encoder) object(l *layout, m map[string]any) *failure {
	e.writeNumber(uint64(len(m)))
	var elem any
	for key, v := range m {
		elem = v
		e.writeString(key)
		if failed := e.value(l.elem, addressOf(&elem)); failed != nil {
			return failed.atKey(reflect.ValueOf(key))
		}
	}
	return nil
}

// newValue allocates a zero value.
func newValue(l *layout) (reflect.Value, address) {
	pointer := reflect.New(l.goType)
	return pointer.Elem(), targetOf(pointer)
}

func (e *encoder) marshal(l *layout, a address) *failure {
	data, err := a.value(l.goType).Addr().Interface().(marshaler).MarshalBinary()
	if err != nil {
		return failf(l.goType, "fails in MarshalBinary: %v", err)
	}
	e.writeNumber(uint64(len(data)))
	write(&e.output, data)
	return nil
}
