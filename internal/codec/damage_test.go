package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// withBody returns a message for type T.
func withBody[T any](body []byte) []byte {
	return slices.Concat(schemaOf(reflect.TypeFor[T]()).header, body)
}

func wantError(t *testing.T, err error, reason string) {
	t.Helper()
	if _, is := errors.AsType[*Error](err); !is || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v; want %q", err, reason)
	}
}

func TestEveryCutOrLongerMessageIsAnError(t *testing.T) {
	message := messageOf(t, newConfig(t))
	for length := range message {
		var got config
		wantError(t, Decode(message[:length], 0, &got), "damaged")
		if !reflect.ValueOf(got).IsZero() {
			t.Fatalf("%d bytes left a part of the value", length)
		}
	}
	wantError(t, decodeAs[config](append(message, 0)), "damaged")
}

// decodeAnything checks that whatever the decoder accepts is a sound value, which can be sent on.
func decodeAnything(t *testing.T, body []byte) {
	var got config
	if err := Decode(withBody[config](body), 0, &got); err != nil {
		return
	}
	got.Counter = nil // it refuses to marshal 0
	copyOf(t, got)
}

func bodyOfConfig(t testing.TB) []byte {
	message := messageOf(t, newConfig(t))
	return message[headerSize(message):]
}

func TestNoChangedByteCrashesTheDecoder(t *testing.T) {
	body := bodyOfConfig(t)
	for i, original := range body {
		for _, changed := range []byte{0, 1, 2, original + 1, 0x7f, 0xff} {
			body[i] = changed
			decodeAnything(t, body)
		}
		body[i] = original
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(bodyOfConfig(f))
	f.Fuzz(decodeAnything)
}

func TestAMessageCannotClaimMoreThanItHolds(t *testing.T) {
	type tree []tree
	type wide struct {
		Next *wide
		Data [4096]byte
	}
	const length = 30_000
	huge := binary.AppendUvarint(nil, 1<<29)
	nested := bytes.Repeat(binary.AppendUvarint(nil, length/2), length/2)
	listInList := bytes.Repeat([]byte{byte(stringCode + slices.Index(builtinTypes, reflect.TypeFor[[]any]())), 2}, length/2)
	for name, decode := range map[string]func() error{
		"slice":  func() error { return decodeAs[[]float64](withBody[[]float64](huge)) },
		"string": func() error { return decodeAs[string](withBody[string](huge)) },
		"map":    func() error { return decodeAs[map[int]int](withBody[map[int]int](append([]byte{1}, huge...))) },
		"empty entries": func() error {
			return decodeAs[map[[0]int][0]int](withBody[map[[0]int][0]int](append([]byte{1}, huge...)))
		},
		"nested slices": func() error { return decodeAs[tree](withBody[tree](nested)) },
		"pointers": func() error {
			return decodeAs[[]*wide](withBody[[]*wide](append([]byte{100}, bytes.Repeat([]byte{1}, 5000)...)))
		},
		"depth":        func() error { return decodeAs[any](withBody[any](append(listInList, nilCode))) },
		"endless type": func() error { return decodeAs[any](withBody[any](bytes.Repeat([]byte{sliceCode}, length))) },
		"unhashable key": func() error {
			return decodeAs[map[any]int8](withBody[map[any]int8]([]byte{1, 1, sliceCode, stringCode, 0, 0}))
		},
		"pointer as a map": func() error {
			return decodeAs[[2]any](withBody[[2]any]([]byte{pointerCode, stringCode, 1, 0, mapCode, stringCode, stringCode, 2}))
		},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := decode()
		runtime.ReadMemStats(&after)
		wantError(t, err, "damaged")
		if bytes := after.TotalAlloc - before.TotalAlloc; bytes > 100*length {
			t.Errorf("%s: %d bytes were allocated", name, bytes)
		}
	}
}

func TestATypeThatOnlyTheSenderHasRegisteredIsNamedByItsPath(t *testing.T) {
	message := withBody[[]any]([]byte{2, registeredCode, 1, 2, 3, 4, 5, 6, 7, 8, 0})
	wantError(t, decodeAs[[]any](message), "[0], of type interface {}, holds a type that this rank has not registered")
}
