// Package elem decides which types may travel between processes, and views their slices as bytes.
package elem

import (
	"fmt"
	"reflect"
	"sync"
)

// TypeError reports an element type that means nothing in another process.
type TypeError struct {
	Type   reflect.Type
	Reason string
}

func (e *TypeError) Error() string {
	return fmt.Sprintf("element type %v cannot be shared between processes: %s", e.Type, e.Reason)
}

// verdicts caches the outcome of Check, from reflect.Type to *TypeError.
var verdicts sync.Map

// Check returns a *TypeError if T holds pointers or has no size.
func Check[T any]() error {
	if size := Size[T](); size > 0 && size < 8 { // too small for a pointer, which the compiler works out
		return nil
	}
	return checkWide[T]()
}

func checkWide[T any]() error {
	switch any((*T)(nil)).(type) {
	case *float64, *int64, *int, *uint64:
		return nil
	}
	return checkType(reflect.TypeFor[T]())
}

func checkType(t reflect.Type) error {
	verdict, known := verdicts.Load(t)
	if !known {
		verdict = judge(t)
		verdicts.Store(t, verdict)
	}
	if err, _ := verdict.(*TypeError); err != nil {
		return err
	}
	return nil
}

func judge(t reflect.Type) *TypeError {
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
