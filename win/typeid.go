package win

import (
	"fmt"
	"hash/fnv"
	"reflect"
	"strings"
)

// typeID identifies an element type across programs, by its name and structure but not its package. The layout alone
// would not be enough, because two programs may have the same kinds of fields in another order.
func typeID[T any]() uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(describe(reflect.TypeFor[T]()))) // never fails
	return h.Sum64()
}

func describe(t reflect.Type) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %v %d", t.Name(), t.Kind(), t.Size())
	switch t.Kind() {
	case reflect.Array:
		fmt.Fprintf(&text, "[%s]", describe(t.Elem()))
	case reflect.Struct:
		for field := range t.Fields() {
			fmt.Fprintf(&text, "{%s %s}", field.Name, describe(field.Type))
		}
	}
	return text.String()
}
