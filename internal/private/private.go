// Package private lets a public type carry a value that other packages of this module can read, and users cannot.
//
// The type embeds a Field under an unexported alias, which adds no name to its API:
//
//	type groupField = private.Field[*group.Group]
//	type Comm struct{ groupField }
//
// Another package then calls private.Of(c). The compiler checks that c has such a field.
package private

// Field holds the value.
type Field[T any] struct{ value T }

// NewField returns a field that holds a value.
func NewField[T any](value T) Field[T] { return Field[T]{value} }

func (f *Field[T]) get() T { return f.value }

// Of returns the value of the Field that its argument embeds.
func Of[T any](owner interface{ get() T }) T { return owner.get() }

// Method is a second kind of Field, for an unexported method. A type can embed only one of each kind.
type Method[F any] struct{ method F }

// NewMethod returns a field that holds a method.
func NewMethod[F any](method F) Method[F] { return Method[F]{method} }

func (m *Method[F]) getMethod() F { return m.method }

// MethodOf returns the value of the Method that its argument embeds.
func MethodOf[F any](owner interface{ getMethod() F }) F { return owner.getMethod() }
