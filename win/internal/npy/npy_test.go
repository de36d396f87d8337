package npy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// The system tests compare this package with NumPy itself. These cover the files that NumPy does not write.

func fileWith(text string, dataBytes int) []byte {
	file := binary.LittleEndian.AppendUint16([]byte(Magic+"\x01\x00"), uint16(len(text)))
	return append(append(file, text...), make([]byte, dataBytes)...)
}

func headerText(descr, shape string) string {
	return fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }\n", descr, shape)
}

func read[T any](file []byte) (Array, error) {
	return Read(bytes.NewReader(file), len(file), reflect.TypeFor[T]())
}

var refusedFiles = map[string][]byte{
	"not a .npy file":      []byte("1.5,2.5\n3.5,4.5\n"),
	"zip archive":          []byte("PK\x03\x04"),
	"version 4":            []byte(Magic + "\x04\x00\x00\x00\x00\x00"),
	"within its .npy":      []byte(Magic + "\x02\x00\xff\xff\xff\xff"),
	"cannot read":          fileWith(headerText("'<i4'", "(-1,)"), 0),
	"brackets":             fileWith(headerText("'<i4'", "(1,]"), 4),
	"out of range":         fileWith(headerText("'<i4'", "(99999999999999999999,)"), 0),
	"needs descr":          fileWith("{'descr': '<i4'}", 0),
	"too few for the":      fileWith(headerText("'<i4'", "(4294967296, 4294967296)"), 0),
	"7 bytes of data":      fileWith(headerText("'<i4'", "(2,)"), 7),
	"1 more bytes":         fileWith(headerText("'<i4'", "(2,)"), 9),
	"dtype is too large":   fileWith(headerText("[('a', [('b', '<i2'), ('c', '|u1')], (999999999,))]", "(0,)"), 0),
	`cannot read "[[[[[[[`: fileWith(strings.Repeat("[", 60000), 0),
}

func TestDamagedFilesAreRefusedWithTheCause(t *testing.T) {
	for want, file := range refusedFiles {
		if _, err := read[int32](file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func TestHeadersOfOtherWritersAreRead(t *testing.T) {
	for _, text := range []string{
		`{"shape":(2,3),"fortran_order":False,"descr":"<i4"}`,
		"{u'descr': u'<i4', u'fortran_order': False, u'shape': (2L, 3L), }  \r\n",
	} {
		if a, err := read[int32](fileWith(text, 24)); err != nil || !slices.Equal(a.Shape, []int{2, 3}) {
			t.Errorf("%s: got %v, %v", text, a.Shape, err)
		}
	}
}

type record struct {
	Flag   bool
	Größe  [2][3]float32
	_      int16
	Nested [2]struct {
		Z complex128
		N uint8
	}
}

func TestAHeaderIsReadAsItWasWritten(t *testing.T) {
	header := Header(reflect.TypeFor[[4]record](), []int{5, 0})
	if a, err := read[[4]record](header); err != nil || len(header)%64 != 0 || !slices.Equal(a.Shape, []int{5, 0}) {
		t.Errorf("%q gives %v, %v", header, a.Shape, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, file := range refusedFiles {
		f.Add(file[:min(len(file), 200)])
	}
	f.Add(fileWith(headerText("'>i4'", "(2, 3)"), 24))
	f.Add(append(Header(reflect.TypeFor[record](), nil), make([]byte, reflect.TypeFor[record]().Size())...))
	f.Fuzz(func(t *testing.T, file []byte) {
		for _, goType := range []reflect.Type{reflect.TypeFor[int32](), reflect.TypeFor[[3]int32](), reflect.TypeFor[record]()} {
			a, err := Read(bytes.NewReader(file), len(file), goType)
			if err != nil {
				continue
			}
			if count, _ := Count(a.Shape); a.Offset+count*int(goType.Size()) != len(file) {
				t.Fatalf("%v of %v from %d on are not the %d bytes of the file", a.Shape, goType, a.Offset, len(file))
			}
			a.ToNativeOrder(slices.Clone(file[a.Offset:]))
		}
	})
}
