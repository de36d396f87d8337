package image

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
)

// Node is a recursive type, which reflect cannot make.
type Node struct {
	Number   int16
	Next     *Node
	Children []Node
	Name     string
	Bytes    [5]byte
}

var leafTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[byte](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[float32](), reflect.TypeFor[complex128](), reflect.TypeFor[string](), reflect.TypeFor[struct{}](), reflect.TypeFor[Node](),
}

// generator makes the same type and value from a seed in every process.
type generator struct {
	*rand.Rand
	types  []reflect.Type
	places map[reflect.Type][]reflect.Value // the variables made so far, which later pointers and slices may refer to
	budget int                              // how many more objects may be made
}

// randomValue returns a pointer to a value.
func randomValue(seed uint64) reflect.Value {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), types: leafTypes[:len(leafTypes):len(leafTypes)], places: map[reflect.Type][]reflect.Value{}, budget: 3000}
	for range g.IntN(14) {
		g.types = append(g.types, g.newType())
	}
	root := reflect.New(g.newStruct())
	g.fill(root.Elem())
	return root
}

// anyType prefers the later, more nested types.
func (g *generator) anyType() reflect.Type {
	return g.types[max(g.IntN(len(g.types)), g.IntN(len(g.types)))]
}

func (g *generator) newType() reflect.Type {
	switch g.IntN(4) {
	case 0:
		return reflect.PointerTo(g.anyType())
	case 1:
		return reflect.SliceOf(g.anyType())
	case 2:
		return reflect.ArrayOf(g.IntN(4), g.anyType())
	}
	return g.newStruct()
}

func (g *generator) newStruct() reflect.Type {
	var fields []reflect.StructField
	for i := range g.IntN(6) {
		t := g.anyType()
		t = []reflect.Type{t, t, reflect.PointerTo(t), reflect.SliceOf(t)}[g.IntN(4)]
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: t})
	}
	return reflect.StructOf(fields)
}

// earlier returns one of the variables of a type, half of the time.
func (g *generator) earlier(t reflect.Type) (reflect.Value, bool) {
	if places := g.places[t]; len(places) > 0 && g.IntN(2) == 0 {
		return places[g.IntN(len(places))], true
	}
	return reflect.Value{}, false
}

func (g *generator) partOf(whole reflect.Value) reflect.Value {
	from := g.IntN(whole.Len() + 1)
	return whole.Slice(from, from+g.IntN(whole.Len()-from+1))
}

func (g *generator) fill(v reflect.Value) {
	t := v.Type()
	defer func() { g.places[t] = append(g.places[t], v) }()
	if t.Kind() == reflect.Struct { // a struct can be pointed to from within, which makes a cycle
		g.places[t] = append(g.places[t], v)
	}
	g.budget--
	switch t.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			g.fill(field)
		}
	case reflect.Array:
		for i := range v.Len() {
			g.fill(v.Index(i))
		}
		g.places[reflect.SliceOf(t.Elem())] = append(g.places[reflect.SliceOf(t.Elem())], v.Slice(0, v.Len()))
	case reflect.Pointer:
		g.fillPointer(v)
	case reflect.Slice:
		g.fillSlice(v)
	case reflect.String:
		if other, found := g.earlier(t); found {
			v.Set(g.partOf(other))
		} else {
			v.SetString(strings.Repeat(fmt.Sprint(g.Int32()), g.IntN(100)))
		}
	case reflect.Bool:
		v.SetBool(g.IntN(2) == 0)
	case reflect.Complex128:
		v.SetComplex(complex(g.Float64(), g.Float64()))
	default:
		v.Set(reflect.ValueOf(g.Int64()).Convert(t))
	}
}

func (g *generator) fillPointer(v reflect.Value) {
	if other, found := g.earlier(v.Type().Elem()); found && other.CanAddr() {
		v.Set(other.Addr())
	} else if g.budget > 0 && g.IntN(5) > 0 {
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem())
	}
}

func (g *generator) fillSlice(v reflect.Value) {
	if other, found := g.earlier(v.Type()); found {
		v.Set(g.partOf(other))
	} else if g.budget > 0 && g.IntN(5) > 0 {
		n := g.IntN([]int{3, 10, 150}[g.IntN(3)])
		v.Set(reflect.MakeSlice(v.Type(), n, n+g.IntN(3)))
		for i := range n {
			g.fill(v.Index(i))
		}
	}
}
