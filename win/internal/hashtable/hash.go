package hashtable

import (
	"fmt"
	"math/bits"
	"reflect"
)

// hasher hashes the keys of one type. Cache files store tables, so a change to any hash here needs a new image.FormatVersion.
type hasher struct {
	seed   uint64
	kind   keyKind
	fields []keyField
}

// keyKind selects a fast path for the commonest keys.
type keyKind uint8

const (
	manyFields keyKind = iota
	oneWord            // 1, 2, 4 or 8 bytes of integers
	oneString
	plainBytes // any other run of integers without padding
)

// keyField is a part of a key that == compares. Padding and blank fields are not.
type keyField struct {
	offset, bytes int
	kind          reflect.Kind // String, Float32, Float64, or Uint8 for any run of integers and booleans
}

// CheckKey fails unless a type consists of strings, numbers and booleans. Any other comparable type is compared by an
// address, which differs from process to process.
func CheckKey(key reflect.Type) error {
	_, err := appendFields(nil, key, 0)
	return err
}

func newHasher(key reflect.Type) (hasher, error) {
	fields, err := appendFields(nil, key, 0)
	h := hasher{fields: fields}
	if len(fields) == 1 && fields[0].bytes == int(key.Size()) {
		switch only := fields[0]; {
		case only.kind == reflect.String:
			h.kind = oneString
		case only.kind == reflect.Uint8 && only.bytes <= 8 && bits.OnesCount(uint(only.bytes)) == 1:
			h.kind = oneWord
		case only.kind == reflect.Uint8:
			h.kind = plainBytes
		}
	}
	return h, err
}

// appendFields appends the fields of a value of type t that lies at an offset in the key.
func appendFields(fields []keyField, t reflect.Type, offset int) (_ []keyField, err error) {
	bytes := int(t.Size())
	switch kind := t.Kind(); {
	case bytes == 0:
	case kind == reflect.Array:
		for i := 0; i < t.Len() && err == nil; i++ {
			fields, err = appendFields(fields, t.Elem(), offset+i*int(t.Elem().Size()))
		}
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if field.Name != "_" && err == nil {
				fields, err = appendFields(fields, field.Type, offset+int(field.Offset))
			}
		}
	case kind == reflect.String, kind == reflect.Float32, kind == reflect.Float64:
		fields = append(fields, keyField{offset, bytes, kind})
	case kind == reflect.Complex64:
		return appendFields(fields, reflect.TypeFor[[2]float32](), offset)
	case kind == reflect.Complex128:
		return appendFields(fields, reflect.TypeFor[[2]float64](), offset)
	case kind > reflect.Uintptr:
		err = fmt.Errorf("a key cannot hold a %v: use strings, numbers, and arrays and structs of them", t)
	default:
		last := len(fields) - 1
		if last >= 0 && fields[last].kind == reflect.Uint8 && fields[last].offset+fields[last].bytes == offset {
			fields[last].bytes += bytes
		} else {
			fields = append(fields, keyField{offset, bytes, reflect.Uint8})
		}
	}
	return fields, err
}

// These odd constants are the first digits of the golden ratio and of pi.
const (
	multiplier1 = 0x9e3779b97f4a7c15
	multiplier2 = 0x243f6a8885a308d3
)

// fold is a folded multiplication, the mixing step of hashes such as wyhash.
func fold(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}

func hashWord(seed, word uint64) uint64 { return fold(fold(word^seed, multiplier1), multiplier2) }

// hashString takes 16 bytes at a time. The last ones, and the two halves of a short string, may overlap.
func hashString(seed uint64, s string) uint64 {
	state, otherSeed := seed, seed*multiplier1+multiplier2
	var a, b uint64
	switch n := len(s); {
	case n > 16:
		for rest := s; len(rest) > 16; rest = rest[16:] {
			state = fold(load64(rest)^otherSeed, load64(rest[8:])^state)
		}
		a, b = load64(s[n-16:]), load64(s[n-8:])
	case n >= 8:
		a, b = load64(s), load64(s[n-8:])
	case n >= 4:
		a, b = load32(s), load32(s[n-4:])
	case n > 0:
		a = uint64(s[0]) | uint64(s[n/2])<<8 | uint64(s[n-1])<<16
	}
	return fold(fold(a^otherSeed, b^state)^uint64(len(s)), multiplier2)
}

func load32(s string) uint64 {
	_ = s[3]
	return uint64(uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24)
}

func load64(s string) uint64 {
	_ = s[7]
	return uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
}
