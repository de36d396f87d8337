package image

import (
	"cmp"
	"reflect"

	"github.com/onecopy-hpc/onecopy/internal/typewalk"
	"github.com/onecopy-hpc/onecopy/win/internal/hashtable"
)

// Check fails unless the values of a type can be shared exactly. The error gives the path of the field, and a remedy.
func Check(t reflect.Type) error {
	_, err := infoOf(t)
	return err
}

var refusedKinds = map[reflect.Kind]string{
	reflect.Map:       "is a built-in map: use win.Map, which win.MapOf makes from it",
	reflect.Interface: "is an interface, whose type is an address in one program: use the concrete type, or a struct with a field for each",
}

const refusedLock = "must be written to, and a shared value is read-only: keep it outside the shared value"

// refusedPackages has the reasons that are more exact for a shared value than those of typewalk.WhyLocal.
var refusedPackages = map[string]string{
	"sync":         refusedLock,
	"sync/atomic":  refusedLock,
	"hash/maphash": "gives other hashes in each process: use win.Map, or a hash function with a seed that is a number",
}

func whyRefused(t reflect.Type) (reason string, accepted bool) {
	reason = refusedKinds[t.Kind()]
	if t.Kind() == reflect.Struct {
		reason = typewalk.ByPackage(t, refusedPackages)
	}
	return cmp.Or(reason, typewalk.WhyLocal(t)), false
}

func findRefusal(t reflect.Type) *typewalk.Refusal {
	w := &typewalk.Walker{Judge: whyRefused}
	w.Field = func(f reflect.StructField, path string) *typewalk.Refusal {
		// An error does not name the fields of win.Map and of its hash table, which the user knows nothing of.
		switch f.Tag.Get("onecopy") {
		case "table":
			return w.Walk(f.Type, path)
		case "entries":
			return checkEntries(w, f.Type.Elem(), path)
		}
		return w.Walk(f.Type, path+"."+f.Name)
	}
	return w.Walk(t, "")
}

// checkEntries checks the key and the value of the entries of the Map at a path.
func checkEntries(w *typewalk.Walker, entry reflect.Type, path string) *typewalk.Refusal {
	key, _ := entry.FieldByName("key")
	keyPath := path + " (the Map's key)"
	if err := hashtable.CheckKey(key.Type); err != nil {
		return &typewalk.Refusal{Path: keyPath, Type: key.Type, Reason: "is refused, since " + err.Error()}
	}
	value, _ := entry.FieldByName("value")
	return cmp.Or(w.Walk(key.Type, keyPath), w.Walk(value.Type, path+"[key]"))
}
