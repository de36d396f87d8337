package reduce

import (
	"reflect"
	"unsafe"
)

// operands are three slices of one length, without their element type.
type operands struct {
	dst, a, b unsafe.Pointer
	length    int
}

// applyOrdered applies Min or Max. It chooses the loop at run time, because Go cannot narrow a Reducible to a Number.
func applyOrdered[T Reducible](kind Kind, dst, a, b []T) {
	o := operands{unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(a)), unsafe.Pointer(unsafe.SliceData(b)), len(dst)}
	switch numberKind[T]() {
	case reflect.Int:
		applyMinOrMax[int](kind, o)
	case reflect.Int8:
		applyMinOrMax[int8](kind, o)
	case reflect.Int16:
		applyMinOrMax[int16](kind, o)
	case reflect.Int32:
		applyMinOrMax[int32](kind, o)
	case reflect.Int64:
		applyMinOrMax[int64](kind, o)
	case reflect.Uint:
		applyMinOrMax[uint](kind, o)
	case reflect.Uint8:
		applyMinOrMax[uint8](kind, o)
	case reflect.Uint16:
		applyMinOrMax[uint16](kind, o)
	case reflect.Uint32:
		applyMinOrMax[uint32](kind, o)
	case reflect.Uint64:
		applyMinOrMax[uint64](kind, o)
	case reflect.Uintptr:
		applyMinOrMax[uintptr](kind, o)
	case reflect.Float32:
		applyMinOrMax[float32](kind, o)
	case reflect.Float64:
		applyMinOrMax[float64](kind, o)
	}
}

func applyMinOrMax[T Number](kind Kind, o operands) {
	dst, a, b := unsafe.Slice((*T)(o.dst), o.length), unsafe.Slice((*T)(o.a), o.length), unsafe.Slice((*T)(o.b), o.length)
	if kind == Min {
		for i := range dst {
			dst[i] = min(a[i], b[i])
		}
		return
	}
	for i := range dst {
		dst[i] = max(a[i], b[i])
	}
}
