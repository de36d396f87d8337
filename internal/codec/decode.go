package codec

import (
	"bytes"
	"encoding/binary"
	"math"
	"reflect"
	"time"
)

// decoder reads a message into memory that is zeroed. After a read beyond the end it returns zeros, and sets damaged.
type decoder struct {
	rest    []byte
	damaged bool
	// unclaimed is the size of the message, less the minBytes of all that has been allocated. It bounds the allocations,
	// which the length of rest alone would not, since nested slices could each count on the same bytes.
	unclaimed       int
	depth           int
	known, deferred []reference
}

// CheckType returns a *TypeError unless a message from rank source is for type T, or an *Error if T cannot travel.
// It needs only the first MaxHeader bytes of the message.
func CheckType[T any](message []byte, source int) error {
	t := reflect.TypeFor[T]()
	return schemaOf(t).checkHeader(t, message, source)
}

// Check returns an *Error if no value of type T can travel.
func Check[T any]() error {
	if s := schemaOf(reflect.TypeFor[T]()); s.err != nil {
		return s.refusal()
	}
	return nil
}

func (s *schema) checkHeader(t reflect.Type, message []byte, source int) error {
	switch {
	case s.err != nil:
		return s.refusal()
	case len(message) <= digestSize || len(message) < headerSize(message):
		return damage(t).in(t)
	case !bytes.HasPrefix(message, s.header[:digestSize]):
		return &TypeError{Source: source, Sent: typeName(message), Expected: typeName(s.header)}
	}
	return nil
}

func headerSize(message []byte) int  { return digestSize + 1 + int(message[digestSize]) }
func typeName(message []byte) string { return string(message[digestSize+1 : headerSize(message)]) }

func damage(t reflect.Type) *failure { return failf(t, "is damaged in the message") }

// Decode stores the value in a message from rank source in *v, which must be zero. It keeps no part of the message.
// It returns a *TypeError or an *Error, and *v is then zero.
func Decode[T any](message []byte, source int, v *T) error {
	err := decode(reflect.TypeFor[T](), message, source, addressOf(v))
	if err != nil {
		var zero T
		*v = zero
	}
	return err
}

func decode(t reflect.Type, message []byte, source int, value address) error {
	s := schemaOf(t)
	if err := s.checkHeader(t, message, source); err != nil {
		return err
	}
	d := decoder{rest: message[headerSize(message):], unclaimed: len(message)}
	if failed := d.message(s.layout, value); failed != nil {
		return failed.in(t)
	}
	return nil
}

func (d *decoder) message(l *layout, value address) *failure {
	if failed := d.value(l, value); failed != nil {
		return failed
	}
	for len(d.deferred) > 0 {
		next := d.deferred[0]
		d.deferred = d.deferred[1:]
		if failed := d.value(next.layout.elem, next.target); failed != nil {
			return failed.within(omittedSteps)
		}
	}
	if len(d.rest) > 0 {
		return damage(l.goType)
	}
	return nil
}

func (d *decoder) read(n uint64) []byte {
	if n > uint64(len(d.rest)) {
		d.damaged = true
		return nil
	}
	data := d.rest[:n:n]
	d.rest = d.rest[n:]
	return data
}

func (d *decoder) readNumber() uint64 {
	n, length := binary.Uvarint(d.rest)
	if length <= 0 {
		d.damaged = true
		return 0
	}
	d.rest = d.rest[length:]
	return n
}

func (d *decoder) readString() string { return string(d.read(d.readNumber())) }

// claim reports whether the message is long enough for n more values that take minBytes each.
func (d *decoder) claim(n uint64, minBytes int) bool {
	if n > math.MaxInt || minBytes > 0 && (n > MaxSize || int(n)*min(minBytes, MaxSize+1) > d.unclaimed) {
		d.damaged = true
		return false
	}
	d.unclaimed -= int(n) * minBytes
	return true
}

func (d *decoder) value(l *layout, a address) (failed *failure) {
	switch l.kind {
	case plainKind:
		copy(a.bytes(l.size), d.read(uint64(l.size)))
	case stringKind:
		*at[string](a) = d.readString()
	case structKind:
		failed = d.fields(l, a)
	case arrayKind:
		failed = d.elements(l.elem, a, l.size/l.elem.size)
	case timeKind:
		failed = d.time(l, a)
	case locationKind:
		*at[*time.Location](a), failed = d.location(l)
	case marshalerKind:
		failed = d.unmarshal(l, a)
	default:
		failed = d.nested(l, a)
	}
	if failed == nil && d.damaged {
		return damage(l.goType)
	}
	return failed
}

func (d *decoder) nested(l *layout, a address) (failed *failure) {
	if d.depth == maxDepth {
		return damage(l.goType)
	}
	d.depth++
	switch l.kind {
	case sliceKind:
		failed = d.slice(l, a)
	case pointerKind:
		failed = d.pointer(l, a)
	case mapKind:
		failed = d.entries(l, a)
	default:
		failed = d.dynamic(l, a)
	}
	d.depth--
	return failed
}

func (d *decoder) fields(l *layout, a address) *failure {
	if len(l.fields) == 0 {
		d.read(1)
	}
	for _, f := range l.fields {
		if failed := d.value(f.layout, a.plus(f.offset)); failed != nil {
			return failed.within("." + f.name)
		}
	}
	return nil
}

func (d *decoder) elements(elem *layout, first address, n int) *failure {
	if elem.kind == plainKind {
		copy(first.bytes(n*elem.size), d.read(uint64(n*elem.size)))
		return nil
	}
	for i := range n {
		if failed := d.value(elem, first.plus(i*elem.size)); failed != nil {
			return failed.atIndex(i)
		}
	}
	return nil
}

// emptyArray is what the empty slices that are not nil refer to.
var emptyArray struct{}

func (d *decoder) slice(l *layout, a address) *failure {
	number := d.readNumber()
	if number == 0 || !d.claim(number-1, l.elem.minBytes) {
		return nil
	}
	n, s := int(number-1), at[sliceHeader](a)
	if n == 0 || l.elem.size == 0 {
		*s = sliceHeader{addressOf(&emptyArray), n, n}
		return nil
	}
	a.value(l.goType).Grow(n) // unlike reflect.MakeSlice, this allocates no header
	s.length, s.capacity = n, n
	return d.elements(l.elem, s.first, n)
}

// reference reads the number that a pointer or map begins with. It stores a known one, and reports whether a new one follows.
func (d *decoder) reference(l *layout, a address) (isNew bool) {
	number := d.readNumber()
	if number < firstKnownReference {
		return number == newReference
	}
	i := number - firstKnownReference
	if i < uint64(len(d.known)) && d.known[i].layout.unnamed == l.unnamed {
		*at[address](a) = d.known[i].target
	} else {
		d.damaged = true
	}
	return false
}

func (d *decoder) storeNew(l *layout, a, target address) {
	*at[address](a) = target
	d.known = push(d.known, reference{target, l})
}

func (d *decoder) pointer(l *layout, a address) *failure {
	if !d.reference(l, a) || !d.claim(1, l.elem.minBytes) {
		return nil
	}
	_, target := newValue(l.elem)
	d.storeNew(l, a, target)
	if d.depth >= deferDepth {
		d.deferred = append(d.deferred, reference{target, l})
		return nil
	}
	return d.value(l.elem, target)
}

func (d *decoder) entries(l *layout, a address) (failed *failure) {
	if !d.reference(l, a) {
		return nil
	}
	n := d.readNumber()
	if l.key.size == 0 && n > 1 || !d.claim(n, l.key.minBytes+l.elem.minBytes) {
		return damage(l.goType)
	}
	m := reflect.MakeMapWithSize(l.unnamed, int(n))
	d.storeNew(l, a, targetOf(m))
	if l.unnamed == objectType {
		failed = d.fillObject(l, *at[map[string]any](a), int(n))
	} else if n > 0 {
		failed = d.fillMap(l, m, int(n))
	}
	if failed == nil && m.Len() != int(n) {
		return failf(l.goType, "has keys that are equal once they have travelled: use keys whose differences travel")
	}
	return failed
}

func (d *decoder) fillMap(l *layout, m reflect.Value, n int) *failure {
	key, keyAddress := newValue(l.key)
	elem, elemAddress := newValue(l.elem)
	mayBeUnhashable := l.key.kind != plainKind && l.key.kind != stringKind
	for range n {
		if failed := d.value(l.key, keyAddress); failed != nil {
			return failed.within(" (the map's key)")
		}
		if mayBeUnhashable && !key.Comparable() {
			return damage(l.goType)
		}
		if failed := d.value(l.elem, elemAddress); failed != nil {
			return failed.atKey(key)
		}
		m.SetMapIndex(key, elem)
		key.SetZero()
		elem.SetZero()
	}
	return nil
}

func (d *decoder) fillObject(l *layout, m map[string]any, n int) *failure {
	var elem any
	for range n {
		key := d.readString()
		elem = nil
		if failed := d.value(l.elem, addressOf(&elem)); failed != nil {
			return failed.atKey(reflect.ValueOf(key))
		}
		m[key] = elem
	}
	return nil
}

func (d *decoder) unmarshal(l *layout, a address) *failure {
	data := d.read(d.readNumber())
	if d.damaged {
		return nil
	}
	// The message's buffer is used again, and a careless UnmarshalBinary might keep its argument.
	err := a.value(l.goType).Addr().Interface().(marshaler).UnmarshalBinary(bytes.Clone(data))
	if err != nil {
		return failf(l.goType, "fails in UnmarshalBinary: %v", err)
	}
	return nil
}
