// Package elem decides which types may travel between processes, and views their slices as bytes.
package elem

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
)

// TypeError reports an element type that means nothing in another process.
type TypeError struct {
	Type   reflect.Type
	Reason string
}

func (e *TypeError) Error() string {
	return fmt.Sprintf("element type %v cannot be shared between processes: %s", e.Type, e.Reason)
}

// verdict is what is known of one type.
type verdict struct {
	key      uintptr
	datatype Datatype
	err      error
}

var (
	// verdicts has a *verdict for every reflect.Type that has been looked at.
	verdicts sync.Map
	// recent is a direct-mapped cache of verdicts, since every message looks its type up.
	recent [1 << recentBits]atomic.Pointer[verdict]
)

const recentBits = 10

// DatatypeOf returns the Datatype of T, or a *TypeError if T holds pointers or has no size.
func DatatypeOf[T any]() (Datatype, error) {
	v := lookUp((*T)(nil))
	return v.datatype, v.err
}

// Check returns the error of DatatypeOf.
func Check[T any]() error { return lookUp((*T)(nil)).err }

// lookUp takes a pointer to the type, as an interface holds that without allocating.
func lookUp(pointer any) *verdict {
	const fibonacci = 0x9e3779b97f4a7c15
	key := typeKey(pointer)
	slot := &recent[uint64(key)*fibonacci>>(64-recentBits)]
	v := slot.Load()
	if v == nil || v.key != key {
		v = verdictOn(reflect.TypeOf(pointer).Elem(), key)
		slot.Store(v)
	}
	return v
}

func verdictOn(t reflect.Type, key uintptr) *verdict {
	if known, ok := verdicts.Load(t); ok {
		return known.(*verdict)
	}
	v := &verdict{key: key, err: judge(t)}
	if v.err == nil {
		v.datatype = datatypeOf(t)
	}
	verdicts.Store(t, v)
	return v
}

func judge(t reflect.Type) error {
	if path, culprit := findPointer(t); culprit != nil {
		where := "it"
		if path != "" {
			where = "its field " + path[1:]
		}
		return &TypeError{t, fmt.Sprintf("%s (%v) holds a pointer; use numbers, arrays and structs of them", where, culprit)}
	}
	if t.Size() == 0 {
		return &TypeError{t, "its size is zero; use an empty slice of bytes"}
	}
	if t.Size() > MaxSize {
		return &TypeError{t, "it has 4 GiB or more; use a slice of smaller elements"}
	}
	return nil
}

// findPointer returns the first type within t that holds a pointer, and the fields that lead to it.
func findPointer(t reflect.Type) (path string, culprit reflect.Type) {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return findPointer(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if path, culprit := findPointer(field.Type); culprit != nil {
				return "." + field.Name + path, culprit
			}
		}
		return "", nil
	case kind >= reflect.Bool && kind <= reflect.Complex128:
		return "", nil
	}
	return "", t
}
