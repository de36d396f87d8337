// Package codec turns Go values into messages and back. The copy is deeply equal to the value, or the value is refused.
// That rules out encoding/gob, which drops unexported fields and pointers to zero, and takes an empty slice for nil.
//
// Both ends must have the same type, so a message names no fields:
//
//	| 8 bytes: the type's digest | 1 byte: n | n bytes: the type's name | the value | the deferred targets of pointers |
//
// The name serves only for errors. Within the value, a number n is an unsigned varint:
//
//	type without pointers  its memory
//	string                 length, bytes
//	struct, array          the parts in order, or one byte if all fields are left out
//	slice                  0 for nil, or length+1 and the elements
//	pointer, map           0 for nil; 1 if it is new; or 2+i for the ith pointer or map of the message. A new pointer is
//	                       followed by its target, unless that lies too deep and is deferred. A new map is followed by its
//	                       length, and each key and element
//	interface              the dynamic type (dynamic.go), and the value
//	time.Time              Unix seconds, nanoseconds and location (time.go)
//	marshaler              the result of MarshalBinary, as a string
package codec
