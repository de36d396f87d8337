package elem

import (
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
)

// Datatype is what both ends of a message must agree on: the size of an element, and its layout.
//
//	| 16 bits: 0 | 16 bits: layout | 32 bits: size in bytes |
//
// The layout is the reflect.Kind if the element is packed with numbers of one kind, and otherwise a digest of the kind at
// each offset. Names play no part, so [2]float64 equals struct{X, Y float64}. The layout of untyped bytes is 0.
type Datatype uint64

const (
	layoutShift = 32
	// firstDigest is the lowest layout that is not a kind.
	firstDigest = 32
	// MaxSize is the size of the largest element.
	MaxSize = math.MaxUint32
)

// These datatypes belong to no element type. Their layouts lie between the kinds and the digests.
const (
	// Any is the datatype of a probe that accepts every message.
	Any Datatype = 1 | (firstDigest-1)<<layoutShift
	// Value is the datatype of the bytes of an encoded Go value.
	Value Datatype = 1 | (firstDigest-2)<<layoutShift
)

// NewDatatype puts a Datatype together from its parts.
func NewDatatype(size uint32, layout uint16) Datatype {
	return Datatype(size) | Datatype(layout)<<layoutShift
}

// Size returns the bytes in one element.
func (d Datatype) Size() int { return int(uint32(d)) }

// Layout returns the part of d that tells types of the same size apart.
func (d Datatype) Layout() uint16 { return uint16(d >> layoutShift) }

// Valid reports whether d has a size, and no bits outside its two parts.
func (d Datatype) Valid() bool { return uint32(d) != 0 && d>>(layoutShift+16) == 0 }

// String names the type as far as that is known, for error messages.
func (d Datatype) String() string {
	kind := reflect.Kind(d.Layout())
	i := slices.IndexFunc(scalars, func(t reflect.Type) bool { return t.Kind() == kind })
	switch {
	case d == 0:
		return "no datatype"
	case d == Value:
		return "an encoded value"
	case d.Layout() == 0:
		return fmt.Sprintf("%d untyped bytes", d.Size())
	case i < 0:
		return fmt.Sprintf("a struct of %d bytes with layout %04x", d.Size(), d.Layout())
	case d.Size() == int(scalars[i].Size()):
		return kind.String()
	}
	return fmt.Sprintf("[%d]%v", d.Size()/int(scalars[i].Size()), kind)
}

// scalars are the types of which every pointer-free type is made, after scalarKind.
var scalars = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[float32](), reflect.TypeFor[float64](),
	reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint8](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
}

// run is a stretch of an element's bytes that is packed with numbers of one kind.
type run struct {
	kind       reflect.Kind
	start, end uintptr
}

// layoutBuilder computes a layout from an element's numbers, which are added in the order of their offsets.
type layoutBuilder struct {
	// current is the latest run, and digest covers those before it.
	current run
	digest  uint32
}

// datatypeOf returns the Datatype of a type that has a size and no pointers.
func datatypeOf(t reflect.Type) Datatype {
	var b layoutBuilder
	b.addType(t, 0)
	if b.current.start == 0 && b.current.end == t.Size() {
		return NewDatatype(uint32(t.Size()), uint16(b.current.kind))
	}
	b.endRun()
	return NewDatatype(uint32(t.Size()), uint16(firstDigest+b.digest%(math.MaxUint16+1-firstDigest)))
}

func (b *layoutBuilder) addType(t reflect.Type, offset uintptr) {
	innermost := t
	for innermost.Kind() == reflect.Array {
		innermost = innermost.Elem()
	}
	if innermost.Kind() != reflect.Struct {
		b.addRun(run{scalarKind(innermost.Kind()), offset, offset + t.Size()})
		return
	}
	for end := offset + t.Size(); offset < end; offset += innermost.Size() {
		for field := range innermost.Fields() {
			if field.Name != "_" { // a blank field is padding
				b.addType(field.Type, offset+field.Offset)
			}
		}
	}
}

func (b *layoutBuilder) addRun(next run) {
	switch {
	case next.start == next.end:
	case next.kind == b.current.kind && next.start == b.current.end:
		b.current.end = next.end
	default:
		b.endRun()
		b.current = next
	}
}

func (b *layoutBuilder) endRun() {
	b.digest = crc32.Update(b.digest, crc32.IEEETable, fmt.Append(nil, b.current))
}

// scalarKind maps kinds that have the same representation on a 64-bit machine to one kind.
func scalarKind(kind reflect.Kind) reflect.Kind {
	switch kind {
	case reflect.Int:
		return reflect.Int64
	case reflect.Uint, reflect.Uintptr:
		return reflect.Uint64
	case reflect.Complex64:
		return reflect.Float32
	case reflect.Complex128:
		return reflect.Float64
	}
	return kind
}
