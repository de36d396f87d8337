package codec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/typewalk"
)

// Error reports a value that cannot travel whole, or a message that cannot be decoded.
type Error struct {
	Type   string // of the whole value
	Path   string // of the part that is at fault, such as "Jobs[3].Done", or "" for the whole value
	Reason string // a sentence about that part, with a remedy
}

func (e *Error) Error() string {
	return fmt.Sprintf("a value of type %s cannot travel: %s", e.Type, e.Reason)
}

func newError(t reflect.Type, refused *typewalk.Refusal) *Error {
	return &Error{Type: t.String(), Path: strings.TrimLeft(refused.Path, ". "), Reason: refused.String()}
}

// TypeError reports a message that does not hold a value of the receiver's type.
type TypeError struct {
	Source         int    // the rank that sent the message
	Sent, Expected string // such as "main.Config", or "a slice of float64" for a message of Send
}

func (e *TypeError) Error() string {
	if e.Sent == e.Expected {
		return fmt.Sprintf("rank %d sent a %s that is declared differently there: use the same fields and types on both sides", e.Source, e.Sent)
	}
	return fmt.Sprintf("rank %d sent %s, not a value of type %s: use the same type and kind of call on both sides", e.Source, e.Sent, e.Expected)
}

// failure is an error on its way out of the encoder or decoder. Each level adds its step of the path.
type failure struct {
	goType reflect.Type
	reason string
	steps  []string // the innermost first
}

func failf(t reflect.Type, format string, args ...any) *failure {
	return &failure{goType: t, reason: fmt.Sprintf(format, args...)}
}

// omittedSteps stands for the part of a path that is too long or unknown.
const omittedSteps = "…"

func (f *failure) within(step string) *failure {
	f.steps = append(f.steps, step)
	return f
}

func (f *failure) atIndex(i int) *failure { return f.within(fmt.Sprintf("[%d]", i)) }

func (f *failure) atKey(key reflect.Value) *failure {
	if key.Kind() == reflect.String {
		return f.within(fmt.Sprintf("[%.40q]", key.String()))
	}
	if key.Kind() <= reflect.Complex128 {
		return f.within(fmt.Sprintf("[%v]", key))
	}
	return f.within("[key]") // printing a key that holds pointers might never end
}

// in returns the error for a whole value of type t.
func (f *failure) in(t reflect.Type) *Error {
	const shown = 8 // steps at each end of a long path
	steps := f.steps
	if len(steps) > 2*shown {
		steps = slices.Replace(steps, shown, len(steps)-shown, omittedSteps)
	}
	slices.Reverse(steps)
	return newError(t, &typewalk.Refusal{Path: strings.Join(steps, ""), Type: f.goType, Reason: f.reason})
}

// refusal returns a copy of the schema's error, which the caller may change.
func (s *schema) refusal() error {
	err := *s.err
	return &err
}
