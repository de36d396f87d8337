// Package elem decides which element types may be sent to another process, and converts their slices to and from
// bytes.
package elem

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// TypeError reports an element type that cannot be sent to another process, such as one that holds a pointer.
type TypeError struct {
	Type   reflect.Type
	Reason string
}

func (e *TypeError) Error() string {
	return fmt.Sprintf("element type %v cannot be shared between processes: %s", e.Type, e.Reason)
}

// typeInfo is the cached result of DatatypeOf for one type.
type typeInfo struct {
	key      uintptr
	datatype Datatype
	err      error
}

var (
	// typeInfos maps every reflect.Type that has been checked to its *typeInfo.
	typeInfos sync.Map
	// recent is a direct-mapped cache in front of typeInfos, because every message looks up its type.
	recent [1 << recentBits]atomic.Pointer[typeInfo]
)

const recentBits = 10

// DatatypeOf returns the Datatype of T, or a *TypeError if T holds pointers or has no size.
func DatatypeOf[T any]() (Datatype, error) {
	info := lookUp((*T)(nil))
	return info.datatype, info.err
}

// Check returns a *TypeError if T cannot be an element type.
func Check[T any]() error { return lookUp((*T)(nil)).err }

// BytesIn returns the size of an array of n elements, or an error if T is no element type, n is negative, or the size
// exceeds maxBytes.
func BytesIn[T any](n, maxBytes int) (int, error) {
	if err := Check[T](); err != nil {
		return 0, err
	}
	if n < 0 {
		return 0, fmt.Errorf("the length %d is negative", n)
	}
	if n > maxBytes/Size[T]() {
		return 0, fmt.Errorf("%d elements of %s are too many: an array in shared memory holds at most %s",
			n, size.Format(Size[T]()), size.Format(maxBytes))
	}
	return n * Size[T](), nil
}

// lookUp returns the typeInfo of T, given a nil *T. An interface holds a pointer without allocating.
func lookUp(pointer any) *typeInfo {
	const fibonacci = 0x9e3779b97f4a7c15
	key := typeKey(pointer)
	slot := &recent[uint64(key)*fibonacci>>(64-recentBits)]
	info := slot.Load()
	if info == nil || info.key != key {
		info = infoOf(reflect.TypeOf(pointer).Elem(), key)
		slot.Store(info)
	}
	return info
}

func infoOf(t reflect.Type, key uintptr) *typeInfo {
	if known, ok := typeInfos.Load(t); ok {
		return known.(*typeInfo)
	}
	info := &typeInfo{key: key, err: checkType(t)}
	if info.err == nil {
		info.datatype = datatypeOf(t)
	}
	typeInfos.Store(t, info)
	return info
}

func checkType(t reflect.Type) error {
	if path, pointerType := findPointer(t); pointerType != nil {
		where := "it"
		if path != "" {
			where = "its field " + path[1:]
		}
		return &TypeError{t, fmt.Sprintf("%s (%v) holds a pointer; use numbers, arrays and structs of them, "+
			"or a call for any value, such as comm.SendValue, comm.BcastValue or win.Share", where, pointerType)}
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
func findPointer(t reflect.Type) (path string, pointerType reflect.Type) {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return findPointer(t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if path, pointerType := findPointer(field.Type); pointerType != nil {
				return "." + field.Name + path, pointerType
			}
		}
		return "", nil
	case kind >= reflect.Bool && kind <= reflect.Complex128:
		return "", nil
	}
	return "", t
}

// Overlap reports whether two slices have a byte in common.
func Overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && Address(a) < Address(b)+uintptr(len(b)) && Address(b) < Address(a)+uintptr(len(a))
}
