package codec

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"reflect"
	"slices"
	"sync"
	"time"
)

// A descriptor gives the dynamic type of an interface. It begins with one of these codes.
const (
	nilCode        = iota
	sliceCode      // the element's descriptor follows
	pointerCode    // the target's descriptor follows
	mapCode        // the descriptors of the key and the element follow
	registeredCode // the type's id follows, in 8 bytes
	stringCode     // the first of builtinTypes
	float64Code
)

// builtinTypes need no registration. A type's code is stringCode plus its index.
var builtinTypes = []reflect.Type{
	reflect.TypeFor[string](), reflect.TypeFor[float64](), reflect.TypeFor[bool](), objectType, reflect.TypeFor[[]any](),
	reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint](), reflect.TypeFor[uint8](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[uintptr](), reflect.TypeFor[float32](), reflect.TypeFor[complex64](), reflect.TypeFor[complex128](),
	reflect.TypeFor[any](), reflect.TypeFor[error](), reflect.TypeFor[struct{}](),
	reflect.TypeFor[time.Time](), reflect.TypeFor[time.Duration](), reflect.TypeFor[json.Number](), reflect.TypeFor[json.RawMessage](),
}

// maxCodes bounds the codes in a descriptor. Each can make a type, which the runtime never frees.
const maxCodes = 12

// registeredTypes maps the id of each registered type to its reflect.Type.
var registeredTypes sync.Map

// Register lets the values of type T travel in interfaces, as well as pointers to them, and slices and maps of them.
func Register[T any]() error {
	t := reflect.TypeFor[T]()
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	s := schemaOf(t)
	if s.err != nil {
		return s.refusal()
	}
	registered, _ := registeredTypes.LoadOrStore(idOf(t), t)
	if registered != t {
		return fmt.Errorf("another type %v with the same fields is registered: rename one of them", t)
	}
	return nil
}

// idOf adds the package to a type's digest, since two packages may declare the same type.
func idOf(t reflect.Type) uint64 {
	id := fnv.New64a()
	fmt.Fprintf(id, "%s %x", t.PkgPath(), schemaOf(t).header[:digestSize])
	return id.Sum64()
}

// describer builds the descriptor of a type.
type describer struct {
	descriptor []byte
	codes      int
}

// add returns the type that has to be registered first, or nil.
func (d *describer) add(t reflect.Type) (unknown reflect.Type) {
	d.codes++
	if i := slices.Index(builtinTypes, t); i >= 0 {
		d.descriptor = append(d.descriptor, byte(stringCode+i))
		return nil
	}
	id := idOf(t)
	if registered, _ := registeredTypes.Load(id); registered == t {
		d.descriptor = binary.LittleEndian.AppendUint64(append(d.descriptor, registeredCode), id)
		return nil
	}
	code, composite := compositeCodes[t.Kind()]
	if !composite || t.Name() != "" {
		return t
	}
	d.descriptor = append(d.descriptor, code)
	if code == mapCode {
		unknown = d.add(t.Key())
	}
	if unknown == nil {
		unknown = d.add(t.Elem())
	}
	return unknown
}

var compositeCodes = map[reflect.Kind]byte{reflect.Slice: sliceCode, reflect.Pointer: pointerCode, reflect.Map: mapCode}

// descriptorOf returns the descriptor of a type that an interface of the given layout holds.
func descriptorOf(t reflect.Type, s *schema, holder *layout) ([]byte, *failure) {
	if known := s.descriptor.Load(); known != nil {
		return *known, nil
	}
	var d describer
	unknown := d.add(t)
	if unknown == nil && d.codes > maxCodes {
		unknown = t
	}
	switch {
	case unknown != nil && t.Implements(reflect.TypeFor[error]()):
		return nil, failf(holder.goType, "holds an error of type %v, whose copy errors.Is would not recognize: "+
			"send its text or a code, or call comm.RegisterType on every rank for an error type of your own", t)
	case s.err != nil:
		return nil, failf(holder.goType, "holds a %v, and %s", t, s.err.Reason)
	case unknown != nil:
		return nil, failf(holder.goType, "holds a %v, which the receiver cannot know: call comm.RegisterType[%v] on every rank", t, unknown)
	}
	s.descriptor.Store(&d.descriptor)
	return d.descriptor, nil
}

// dynamic encodes an interface. Strings and the numbers of JSON go without reflection, which would allocate a copy of each value.
func (e *encoder) dynamic(l *layout, a address) *failure {
	var held any
	if l.goType == anyType {
		held = *at[any](a)
	} else {
		held = a.value(l.goType).Interface()
	}
	switch v := held.(type) {
	case nil:
		e.writeNumber(nilCode)
		return nil
	case string:
		e.writeNumber(stringCode)
		e.writeString(v)
		return nil
	case float64:
		e.writeNumber(float64Code)
		write(&e.output, addressOf(&v).bytes(8))
		return nil
	}
	t := reflect.TypeOf(held)
	s := schemaOf(t)
	descriptor, failed := descriptorOf(t, s, l)
	if failed != nil {
		return failed
	}
	write(&e.output, descriptor)
	copied, copyAddress := newValue(s.layout)
	copied.Set(reflect.ValueOf(held))
	return e.value(s.layout, copyAddress)
}

var anyType = reflect.TypeFor[any]()

func (d *decoder) dynamic(l *layout, a address) *failure {
	code := d.readNumber()
	switch {
	case code == nilCode:
		return nil
	case code == stringCode && l.goType == anyType:
		*at[any](a) = d.readString()
		return nil
	case code == float64Code && l.goType == anyType:
		var v float64
		copy(addressOf(&v).bytes(8), d.read(8))
		*at[any](a) = v
		return nil
	}
	codesLeft := maxCodes
	t := d.readType(code, &codesLeft)
	if t == nil && !d.damaged {
		return failf(l.goType, "holds a type that this rank has not registered, or declares differently: call comm.RegisterType for it on every rank")
	}
	if d.damaged || t.Kind() == reflect.Interface || !t.Implements(l.goType) {
		return damage(l.goType)
	}
	held := schemaOf(t).layout
	if !d.claim(1, held.minBytes) {
		return nil
	}
	v, heldAddress := newValue(held)
	failed := d.value(held, heldAddress)
	a.value(l.goType).Set(v)
	return failed
}

// readType reads the rest of a descriptor. It returns nil if the type is not registered, or the message is damaged.
func (d *decoder) readType(code uint64, codesLeft *int) reflect.Type {
	*codesLeft--
	switch {
	case *codesLeft < 0 || code == nilCode || code >= uint64(stringCode+len(builtinTypes)):
		d.damaged = true
		return nil
	case code >= stringCode:
		return builtinTypes[code-stringCode]
	case code == registeredCode:
		var id [8]byte
		copy(id[:], d.read(8))
		registered, _ := registeredTypes.Load(binary.LittleEndian.Uint64(id[:]))
		t, _ := registered.(reflect.Type)
		return t
	}
	first := d.readType(d.readNumber(), codesLeft)
	switch {
	case first == nil:
		return nil
	case code == sliceCode:
		return reflect.SliceOf(first)
	case code == pointerCode:
		return reflect.PointerTo(first)
	case !first.Comparable():
		d.damaged = true
		return nil
	}
	elem := d.readType(d.readNumber(), codesLeft)
	if elem == nil {
		return nil
	}
	return reflect.MapOf(first, elem)
}
