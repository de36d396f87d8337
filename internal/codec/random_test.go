package codec

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"
)

// generator makes random types, and random values with shared pointers, shared maps and cycles.
type generator struct {
	*rand.Rand
	made map[reflect.Type][]reflect.Value // the pointers and maps so far
}

var keyTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[int8](), reflect.TypeFor[int](), reflect.TypeFor[float32](), reflect.TypeFor[string](),
	reflect.TypeFor[struct{}](), reflect.TypeFor[time.Time](), reflect.TypeFor[square](),
}

// newType returns a type. One for an interface has no arrays and structs, which would have to be registered.
func (g generator) newType(depth int, forInterface bool) reflect.Type {
	choices := 9
	if forInterface {
		choices = 6
	}
	choice := g.IntN(choices)
	if depth == 0 {
		choice = g.IntN(3)
	}
	switch choice {
	case 0:
		return keyTypes[g.IntN(len(keyTypes))]
	case 1:
		return anyType
	case 2:
		return reflect.TypeFor[*node]()
	case 3:
		return reflect.SliceOf(g.newType(depth-1, forInterface))
	case 4:
		return reflect.PointerTo(g.newType(depth-1, forInterface))
	case 5:
		return reflect.MapOf(keyTypes[g.IntN(len(keyTypes))], g.newType(depth-1, forInterface))
	case 6:
		return reflect.ArrayOf(g.IntN(3), g.newType(depth-1, false))
	}
	fields := make([]reflect.StructField, g.IntN(5))
	for i := range fields {
		fields[i] = reflect.StructField{Name: fmt.Sprint("f", i), PkgPath: "random", Type: g.newType(depth-1, false)}
	}
	return reflect.StructOf(fields)
}

func (g generator) newValue(t reflect.Type, depth int) reflect.Value {
	pointer := reflect.New(t)
	g.fill(t, targetOf(pointer), depth)
	return pointer.Elem()
}

func (g generator) fill(t reflect.Type, a address, depth int) {
	v := a.value(t)
	switch made := g.made[t]; {
	case depth == 0 || g.IntN(8) == 0: // stays zero
	case len(made) > 0 && g.IntN(3) == 0:
		v.Set(made[g.IntN(len(made))])
	case t == reflect.TypeFor[time.Time]():
		zones := []*time.Location{time.UTC, time.Local}
		*at[time.Time](a) = time.Unix(g.Int64N(1e11)-5e10, g.Int64N(1e9)).In(zones[g.IntN(len(zones))])
	case v.CanInt():
		v.SetInt(g.Int64())
	case v.CanFloat():
		v.SetFloat(g.NormFloat64())
	default:
		g.fillOther(v, a, depth-1)
	}
}

func (g generator) fillOther(v reflect.Value, a address, depth int) {
	switch t := v.Type(); t.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(fmt.Sprintf("%*d", g.IntN(300), g.Int()))
	case reflect.Interface:
		v.Set(g.newValue(g.newType(3, true), depth))
	case reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		g.made[t] = append(g.made[t], reflect.ValueOf(v.Interface()))
		g.fill(t.Elem(), targetOf(v), depth)
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		g.made[t] = append(g.made[t], reflect.ValueOf(v.Interface()))
		for range g.IntN(4) {
			v.SetMapIndex(g.newValue(t.Key(), depth), g.newValue(t.Elem(), depth))
		}
	case reflect.Struct:
		for f := range t.Fields() {
			g.fill(f.Type, a.plus(int(f.Offset)), depth)
		}
	default:
		if t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, g.IntN(4), 4))
		}
		for i := range v.Len() {
			v.Index(i).Set(g.newValue(t.Elem(), depth))
		}
	}
}

func TestRandomValuesArriveDeeplyEqual(t *testing.T) {
	for seed := range uint64(1000) {
		g := generator{rand.New(rand.NewPCG(seed, 0)), map[reflect.Type][]reflect.Value{}}
		goType := g.newType(4, false)
		original, copied := g.newValue(goType, 8), reflect.New(goType)
		message, err := encode(goType, targetOf(original.Addr()))
		if err == nil {
			err = decode(goType, message.Bytes, 0, targetOf(copied))
		}
		if err != nil || !reflect.DeepEqual(original.Interface(), copied.Elem().Interface()) {
			t.Fatalf("seed %d: the copy of a %v differs, or fails: %v", seed, goType, err)
		}
		message.Release()
	}
}
