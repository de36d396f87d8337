package win

import (
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"strings"
)

// typeID identifies a type across programs, by its name and structure but not its package. The layout alone
// would not be enough, because two programs may have the same kinds of fields in another order.
func typeID[T any]() uint64 {
	h := fnv.New64a()
	describe(h, reflect.TypeFor[T](), map[reflect.Type]int{})
	return h.Sum64()
}

// describe writes the names and the structure of a type. Seen numbers the types that have been written, which ends a recursion.
func describe(w io.Writer, t reflect.Type, seen map[reflect.Type]int) {
	if number, found := seen[t]; found {
		fmt.Fprintf(w, "#%d", number)
		return
	}
	seen[t] = len(seen)
	name, _, _ := strings.Cut(t.Name(), "[") // the arguments of a generic type have their packages in its name
	fmt.Fprintf(w, "%s %v %d(", name, t.Kind(), t.Size())
	switch t.Kind() {
	case reflect.Array, reflect.Slice, reflect.Pointer:
		describe(w, t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			fmt.Fprintf(w, "%s ", field.Name)
			describe(w, field.Type, seen)
		}
	}
	fmt.Fprint(w, ")")
}
