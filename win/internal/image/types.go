package image

import (
	"fmt"
	"reflect"
	"sync"
	"time"
)

// typeInfo says where the values of a type hold pointers. It never changes once describe has returned.
type typeInfo struct {
	bytes       uintptr
	hasPointers bool
	fields      []field
}

// field is a part of a value that the copy must look at. The fields of nested structs are listed with the outer struct's.
type field struct {
	offset uintptr
	kind   fieldKind
	elem   *typeInfo // of a pointer, slice or array
	length int       // of an array
}

type fieldKind uint8

const (
	stringField fieldKind = iota
	pointerField
	sliceField
	arrayField
	timeField // a time.Time, whose pointer to its location is listed too
)

// described maps each reflect.Type that has been asked for to its func() (*typeInfo, error).
var described sync.Map

func infoOf(t reflect.Type) (*typeInfo, error) {
	once, _ := described.LoadOrStore(t, sync.OnceValues(func() (*typeInfo, error) {
		if refused := findRefusal(t); refused != nil {
			return nil, fmt.Errorf("type %v cannot be shared between processes: %v", t, refused)
		}
		return describer{}.describe(t), nil
	}))
	return once.(func() (*typeInfo, error))()
}

// describer holds the types that have been met, so that a recursive type refers to its own typeInfo.
type describer map[reflect.Type]*typeInfo

func (d describer) describe(t reflect.Type) *typeInfo {
	if known := d[t]; known != nil {
		return known
	}
	info := &typeInfo{bytes: t.Size(), hasPointers: hasPointers(t)}
	d[t] = info
	d.addFields(info, t, 0)
	return info
}

func hasPointers(t reflect.Type) bool {
	switch {
	case t.Size() == 0:
		return false
	case t.Kind() == reflect.Array:
		return hasPointers(t.Elem())
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			if hasPointers(f.Type) {
				return true
			}
		}
		return false
	}
	return t.Kind() > reflect.Complex128
}

// addFields lists the fields of a part of a value, which has type t and lies at an offset.
func (d describer) addFields(info *typeInfo, t reflect.Type, offset uintptr) {
	if !hasPointers(t) {
		return
	}
	f := field{offset: offset}
	switch t.Kind() {
	case reflect.Struct:
		d.addStruct(info, t, offset)
		return
	case reflect.String:
		f.kind = stringField
	case reflect.Pointer:
		f.kind, f.elem = pointerField, d.describe(t.Elem())
	case reflect.Slice:
		f.kind, f.elem = sliceField, d.describe(t.Elem())
	case reflect.Array:
		f.kind, f.elem, f.length = arrayField, d.describe(t.Elem()), t.Len()
	}
	info.fields = append(info.fields, f)
}

func (d describer) addStruct(info *typeInfo, t reflect.Type, offset uintptr) {
	if t.ConvertibleTo(reflect.TypeFor[time.Time]()) {
		info.fields = append(info.fields, field{offset: offset, kind: timeField})
	}
	if t == reflect.TypeFor[time.Location]() {
		_ = time.Local.String() // time.Local is loaded on first use, and a copy of it would never be
	}
	for f := range t.Fields() {
		d.addFields(info, f.Type, offset+f.Offset)
	}
}
