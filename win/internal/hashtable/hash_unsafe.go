package hashtable

import (
	"math"
	"reflect"
	"unsafe"
)

// hashOf hashes a key of the type for which h was made.
func hashOf[K comparable](h *hasher, key *K) uint64 {
	switch h.kind {
	case oneWord:
		return hashWord(h.seed, wordOf(key))
	case oneString:
		return hashString(h.seed, stringOf(key))
	case plainBytes:
		return hashString(h.seed, bytesOf(key))
	}
	return h.hashFields(unsafe.Pointer(key))
}

// wordOf returns a key of the kind oneWord. Both amd64 and arm64 can load it from any address.
func wordOf[K comparable](key *K) uint64 {
	switch p := unsafe.Pointer(key); unsafe.Sizeof(*key) {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	default:
		return uint64(*(*uint8)(p))
	}
}

// stringOf returns a key of the kind oneString.
func stringOf[K comparable](key *K) string { return *(*string)(unsafe.Pointer(key)) }

// bytesOf returns a key of the kind plainBytes.
func bytesOf[K comparable](key *K) string {
	return unsafe.String((*byte)(unsafe.Pointer(key)), unsafe.Sizeof(*key))
}

func (h *hasher) hashFields(key unsafe.Pointer) uint64 {
	hash := h.seed
	for _, field := range h.fields {
		switch p := unsafe.Add(key, field.offset); field.kind {
		case reflect.String:
			hash = hashString(hash, *(*string)(p))
		case reflect.Float32:
			hash = hashFloat(hash, float64(*(*float32)(p)))
		case reflect.Float64:
			hash = hashFloat(hash, *(*float64)(p))
		default:
			hash = hashString(hash, unsafe.String((*byte)(p), field.bytes))
		}
	}
	return hash
}

func hashFloat(seed uint64, f float64) uint64 {
	if f == 0 { // negative zero is equal to zero, and has other bits
		return hashWord(seed, 0)
	}
	return hashWord(seed, math.Float64bits(f))
}
