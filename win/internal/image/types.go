package image

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/onecopy-hpc/onecopy/win/internal/hashtable"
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

// Check fails unless the values of a type can be shared exactly. The error gives the path of the field, and a remedy.
func Check(t reflect.Type) error {
	_, err := infoOf(t)
	return err
}

// described maps each reflect.Type that has been asked for to its func() (*typeInfo, error).
var described sync.Map

func infoOf(t reflect.Type) (*typeInfo, error) {
	once, _ := described.LoadOrStore(t, sync.OnceValues(func() (*typeInfo, error) {
		info, refused := describer{}.describe(t, "")
		if refused == nil {
			return info, nil
		}
		where := "it"
		if refused.path != "" {
			where = fmt.Sprintf("%s, of type %v,", strings.TrimLeft(refused.path, ". "), refused.t)
		}
		return nil, fmt.Errorf("type %v cannot be shared between processes: %s %s", t, where, refused.reason)
	}))
	return once.(func() (*typeInfo, error))()
}

// refusal says which part of a type cannot be shared.
type refusal struct {
	path   string
	t      reflect.Type
	reason string
}

// describer holds the types that have been met, so that a recursive type refers to its own typeInfo.
type describer map[reflect.Type]*typeInfo

func (d describer) describe(t reflect.Type, path string) (*typeInfo, *refusal) {
	if known := d[t]; known != nil {
		return known, nil
	}
	info := &typeInfo{bytes: t.Size(), hasPointers: hasPointers(t)}
	d[t] = info
	return info, d.addFields(info, t, 0, path)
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

var refusedKinds = map[reflect.Kind]string{
	reflect.Map:           "is a built-in map: use win.Map, which win.MapOf makes from it",
	reflect.Chan:          "is a channel, which works only within one process: keep it outside the shared value",
	reflect.Func:          "is a function, whose address differs between programs: store a name or a number that selects it",
	reflect.Interface:     "is an interface, whose type is an address in one program: use the concrete type, or a struct with a field for each",
	reflect.UnsafePointer: "points to something of unknown size: use a typed pointer or a slice",
}

const (
	refusedLock     = "must be written to, and a shared value is read-only: keep it outside the shared value"
	refusedIdentity = "depends on the identity of a pointer: store the value that it refers to"
)

// refusedPackages lists the packages of the standard library whose structs would be copied without complaint, and then be wrong.
var refusedPackages = map[string]string{
	"sync":         refusedLock,
	"sync/atomic":  refusedLock,
	"hash/maphash": "gives other hashes in each process: use win.Map, or a hash function with a seed that is a number",
	"unique":       refusedIdentity,
	"weak":         refusedIdentity,
	"net/netip":    "depends on the identity of a pointer: store the bytes of As16, or a string",
	"os":           "refers to a resource of one process: store a path, or the data itself",
}

// addFields lists the fields of a part of a value, which has type t and lies at an offset.
func (d describer) addFields(info *typeInfo, t reflect.Type, offset uintptr, path string) (refused *refusal) {
	if t.Size() == 0 {
		return nil
	}
	f := field{offset: offset}
	switch t.Kind() {
	case reflect.Struct:
		return d.addStruct(info, t, offset, path)
	case reflect.String:
		f.kind = stringField
	case reflect.Pointer:
		f.kind = pointerField
		f.elem, refused = d.describe(t.Elem(), path)
	case reflect.Slice:
		f.kind = sliceField
		f.elem, refused = d.describe(t.Elem(), path+"[i]")
	case reflect.Array:
		f.kind, f.length = arrayField, t.Len()
		f.elem, refused = d.describe(t.Elem(), path+"[i]")
	default:
		if reason, found := refusedKinds[t.Kind()]; found {
			return &refusal{path, t, reason}
		}
	}
	if hasPointers(t) {
		info.fields = append(info.fields, f)
	}
	return refused
}

func (d describer) addStruct(info *typeInfo, t reflect.Type, offset uintptr, path string) *refusal {
	// The fields are asked, and not the type, because a type that is defined as one of these has another package.
	for f := range t.Fields() {
		if reason, found := refusedPackages[f.PkgPath]; found {
			return &refusal{path, t, reason}
		}
	}
	if t.ConvertibleTo(reflect.TypeFor[time.Time]()) {
		info.fields = append(info.fields, field{offset: offset, kind: timeField})
	}
	if t == reflect.TypeFor[time.Location]() {
		_ = time.Local.String() // time.Local is loaded on first use, and a copy of it would never be
	}
	for f := range t.Fields() {
		fieldPath := path + "." + f.Name
		// An error does not name the fields of win.Map and of its hash table, which the user knows nothing of.
		switch f.Tag.Get("onecopy") {
		case "table":
			fieldPath = path
		case "entries":
			if refused := d.checkEntries(f.Type.Elem(), path); refused != nil {
				return refused
			}
		}
		if refused := d.addFields(info, f.Type, offset+f.Offset, fieldPath); refused != nil {
			return refused
		}
	}
	return nil
}

// checkEntries checks the key and the value of the entries of the Map at a path.
func (d describer) checkEntries(entry reflect.Type, path string) *refusal {
	key, _ := entry.FieldByName("key")
	if err := hashtable.CheckKey(key.Type); err != nil {
		return &refusal{path + " (the Map's key)", key.Type, "is refused, since " + err.Error()}
	}
	value, _ := entry.FieldByName("value")
	_, refused := d.describe(value.Type, path+"[key]")
	return refused
}
