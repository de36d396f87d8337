// Package typewalk finds the part of a type that cannot be copied to another process, and the path of fields to it.
package typewalk

import (
	"fmt"
	"reflect"
	"strings"
)

// Refusal says which part of a value cannot be copied. The Reason continues a sentence about that part, and gives a remedy.
type Refusal struct {
	Path   string
	Type   reflect.Type
	Reason string
}

// String returns the whole sentence, such as "Jobs[i].Done, of type chan int, is a channel".
func (r *Refusal) String() string {
	if r.Path == "" {
		return "it " + r.Reason
	}
	return fmt.Sprintf("%s, of type %v, %s", strings.TrimLeft(r.Path, ". "), r.Type, r.Reason)
}

// Walker visits each type within a type once. It skips the parts that have no size.
type Walker struct {
	// Judge returns the reason to refuse a type, or else whether the type is accepted whatever its parts are.
	Judge func(t reflect.Type) (reason string, accepted bool)
	// Field visits a field of the struct at a path. It calls Walk for the parts that are copied.
	Field func(f reflect.StructField, path string) *Refusal

	visited map[reflect.Type]bool
}

// Walk returns the first refusal within a type that lies at a path, or nil.
func (w *Walker) Walk(t reflect.Type, path string) *Refusal {
	if t.Size() == 0 || w.visited[t] {
		return nil
	}
	if w.visited == nil {
		w.visited = map[reflect.Type]bool{}
	}
	w.visited[t] = true
	reason, accepted := w.Judge(t)
	if reason != "" {
		return &Refusal{path, t, reason}
	}
	if accepted {
		return nil
	}
	switch t.Kind() {
	case reflect.Pointer:
		return w.Walk(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		return w.Walk(t.Elem(), path+"[i]")
	case reflect.Map:
		if refused := w.Walk(t.Key(), path+" (the map's key)"); refused != nil {
			return refused
		}
		return w.Walk(t.Elem(), path+"[key]")
	case reflect.Struct:
		for f := range t.Fields() {
			if refused := w.Field(f, path); refused != nil {
				return refused
			}
		}
	}
	return nil
}

var localKinds = map[reflect.Kind]string{
	reflect.Chan:          "is a channel, which works only within one process: keep it outside the value",
	reflect.Func:          "is a function, whose address differs between programs: store a name or a number that selects it",
	reflect.UnsafePointer: "points to something of unknown size: use a typed pointer or a slice",
}

const (
	hasIdentity  = "depends on the identity of a pointer: store the value that it refers to"
	isResource   = "refers to a resource of one process: store a path, an address or the data itself"
	synchronizes = "synchronizes the goroutines of one process: keep it outside the value"
)

// localPackages lists the packages of the standard library whose structs would be copied without complaint, and then be wrong.
var localPackages = map[string]string{
	"sync":          synchronizes,
	"sync/atomic":   synchronizes,
	"hash/maphash":  "gives other hashes in each process: use a hash function with a seed that is a number",
	"unique":        hasIdentity,
	"weak":          hasIdentity,
	"net/netip":     "depends on the identity of a pointer: store the bytes of As16, or a string",
	"os":            isResource,
	"internal/poll": isResource,
}

// WhyLocal returns the reason why the values of a type mean nothing in another process, or "". It ignores the type's parts.
func WhyLocal(t reflect.Type) string {
	if t.Kind() != reflect.Struct {
		return localKinds[t.Kind()]
	}
	return ByPackage(t, localPackages)
}

// ByPackage returns the reason that is listed for the package of a struct, or "". It asks the fields and not the type,
// because a type that is defined as one of the package's has another package.
func ByPackage(t reflect.Type, reasons map[string]string) string {
	for f := range t.Fields() {
		if reason, found := reasons[f.PkgPath]; found {
			return reason
		}
	}
	return ""
}
