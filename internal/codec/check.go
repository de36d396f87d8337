package codec

import (
	"encoding"
	"reflect"

	"github.com/onecopy-hpc/onecopy/internal/typewalk"
)

// isLeftOut reports whether a field does not travel. A blank field cannot be read, so nothing is lost with it.
func isLeftOut(f reflect.StructField) bool { return f.Name == "_" || f.Tag.Get("onecopy") == "-" }

// findRefusal returns the part of a type that cannot travel, or nil. It ignores the marshaling methods of t itself.
func findRefusal(t reflect.Type) *typewalk.Refusal {
	w := &typewalk.Walker{Judge: func(part reflect.Type) (string, bool) {
		if part != t && hasMarshaler(part) {
			return "", true
		}
		return typewalk.WhyLocal(part), false
	}}
	w.Field = func(f reflect.StructField, path string) *typewalk.Refusal {
		if isLeftOut(f) {
			return nil
		}
		return w.Walk(f.Type, path+"."+f.Name)
	}
	return w.Walk(t, "")
}

type marshaler interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

// hasMarshaler reports whether a type has marshaling methods of its own. Those of an embedded field do not count, since
// they would drop the other fields.
func hasMarshaler(t reflect.Type) bool {
	if !reflect.PointerTo(t).Implements(reflect.TypeFor[marshaler]()) {
		return false
	}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (hasMarshalBinary(f.Type) || hasMarshalBinary(reflect.PointerTo(f.Type))) {
				return false
			}
		}
	}
	return true
}

func hasMarshalBinary(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]())
}

// needsMarshaler reports whether a type travels by its marshaling methods. They are the last resort, as they may lose data.
func needsMarshaler(t reflect.Type) bool { return hasMarshaler(t) && findRefusal(t) != nil }
