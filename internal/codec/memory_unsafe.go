package codec

import (
	"reflect"
	"unsafe"
)

// address is where a value lies. Unlike a reflect.Value, it reaches unexported fields.
type address struct{ pointer unsafe.Pointer }

// sliceHeader is the memory of a slice of any type.
type sliceHeader struct {
	first            address
	length, capacity int
}

func addressOf[T any](p *T) address { return address{unsafe.Pointer(p)} }

// targetOf returns the address in a pointer, slice or map.
func targetOf(v reflect.Value) address { return address{v.UnsafePointer()} }

// at returns the value at an address, which must have the memory layout of T.
func at[T any](a address) *T { return (*T)(a.pointer) }

func (a address) isNil() bool                        { return a.pointer == nil }
func (a address) number() uintptr                    { return uintptr(a.pointer) }
func (a address) plus(offset int) address            { return address{unsafe.Add(a.pointer, offset)} }
func (a address) bytes(n int) []byte                 { return unsafe.Slice((*byte)(a.pointer), n) }
func (a address) value(t reflect.Type) reflect.Value { return reflect.NewAt(t, a.pointer).Elem() }
