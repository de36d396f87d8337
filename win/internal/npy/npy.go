// Package npy reads and writes the header of NumPy's .npy files:
//
//	| \x93NUMPY | major | minor | length | text, padded with spaces, and a newline | elements |
//
// The length of the text takes 2 bytes in version 1, and 4 in versions 2 and 3. The text is a Python literal, such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
package npy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const (
	// Magic starts every .npy file.
	Magic = "\x93NUMPY"
	// maxDimensions is NumPy's own limit.
	maxDimensions = 64
	// maxText allows a structured dtype of tens of thousands of fields.
	maxText = size.MiB
)

// Array describes the elements in a file.
type Array struct {
	Offset int   // where they start; they end with the file
	Shape  []int // in elements of the Go type
	dtype  dtype // of one such element
}

// Read reads the header of a file of so many bytes. It fails unless the file holds whole, row-major elements of a Go type.
func Read(file io.ReaderAt, fileBytes int, goType reflect.Type) (Array, error) {
	text, offset, err := readText(file, fileBytes)
	if err != nil {
		return Array{}, err
	}
	fields, err := parseLiteral(text)
	if err != nil {
		return Array{}, fmt.Errorf("its .npy header is damaged: %w", err)
	}
	descr, order := fields.entry("descr"), fields.entry("fortran_order")
	shape, validShape := fields.entry("shape").dimensions()
	if descr.kind == missing || order.kind != boolean || !validShape {
		return Array{}, errors.New("its .npy header is damaged: it needs descr, fortran_order and a valid shape")
	}
	stored, err := parseDtype(descr)
	if err != nil {
		return Array{}, err
	}
	if order.number != 0 && !isAlsoRowMajor(shape) {
		return Array{}, errors.New("its array is in Fortran order: save numpy.ascontiguousarray(array) instead, or array.T to keep the bytes as they are")
	}
	a := Array{Offset: offset}
	a.dtype, a.Shape, err = match(stored, shape, goType)
	if err != nil {
		return Array{}, err
	}
	count, valid := Count(append(slices.Clone(a.Shape), a.dtype.bytes))
	switch stored := fileBytes - offset; {
	case !valid || count > stored:
		return Array{}, fmt.Errorf("it is cut short: its %d bytes of data are too few for the shape %v", stored, shape)
	case count < stored:
		return Array{}, fmt.Errorf("it has %d more bytes after its array of shape %v: save each array in a file of its own", stored-count, shape)
	}
	return a, nil
}

func readText(file io.ReaderAt, fileBytes int) (text string, end int, err error) {
	var prefix [len(Magic) + 6]byte
	n, err := file.ReadAt(prefix[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", 0, err
	}
	start, length := len(prefix), int(binary.LittleEndian.Uint32(prefix[len(Magic)+2:]))
	switch major := prefix[len(Magic)]; {
	case strings.HasPrefix(string(prefix[:]), "PK"):
		return "", 0, errors.New("it is a zip archive, as .npz files are: unzip it, or save the array with numpy.save")
	case n < len(prefix) || string(prefix[:len(Magic)]) != Magic:
		return "", 0, errors.New("it is not a .npy file: for raw elements, use win.FromFile")
	case major == 1:
		start, length = start-2, length&math.MaxUint16
	case major != 2 && major != 3:
		return "", 0, fmt.Errorf("it has version %d of the .npy format, and only versions 1 to 3 are known", major)
	}
	if length > fileBytes-start {
		return "", 0, errors.New("it is cut short within its .npy header")
	}
	if length > maxText {
		return "", 0, fmt.Errorf("its .npy header has %s, and the limit is %s", size.Format(length), size.Format(maxText))
	}
	bytes := make([]byte, length)
	_, err = file.ReadAt(bytes, int64(start))
	return string(bytes), start + length, err
}

// isAlsoRowMajor reports whether both orders put the elements of a shape in the same places.
func isAlsoRowMajor(shape []int) bool {
	long := slices.DeleteFunc(slices.Clone(shape), func(length int) bool { return length == 1 })
	return len(long) <= 1 || slices.Contains(long, 0)
}

// Count returns the number of elements in a shape, and reports false if that overflows.
func Count(shape []int) (count int, valid bool) {
	if slices.Contains(shape, 0) {
		return 0, true
	}
	count = 1
	for _, length := range shape {
		if length > math.MaxInt/count {
			return 0, false
		}
		count *= length
	}
	return count, true
}

// ToNativeOrder reverses the bytes of each big-endian number in the elements. Both amd64 and arm64 are little-endian.
func (a Array) ToNativeOrder(data []byte) {
	if !slices.ContainsFunc(a.dtype.runs, func(r run) bool { return r.bigEndian }) {
		return
	}
	for element := range slices.Chunk(data, a.dtype.bytes) {
		for _, r := range a.dtype.runs {
			for i := 0; r.bigEndian && i < r.count; i++ {
				slices.Reverse(element[r.offset+i*r.bytes:][:r.bytes])
			}
		}
	}
}

// Header returns the header for elements of a Go type without pointers. Its length is a multiple of 64.
func Header(goType reflect.Type, shape []int) []byte {
	const alignment = 64
	base, inner := splitArray(goType)
	text := fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }", descrOf(base), tupleOf(slices.Concat(shape, inner)))
	// Version 1 is the one that all readers know. Only version 3 allows both a long text and UTF-8.
	header, lengthBytes := []byte(Magic+"\x01\x00"), 2
	if len(text) > math.MaxUint16-alignment || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		header, lengthBytes = []byte(Magic+"\x03\x00"), 4
	}
	text += strings.Repeat(" ", alignment-1-(len(header)+lengthBytes+len(text))%alignment) + "\n"
	header = binary.LittleEndian.AppendUint32(header, uint32(len(text)))[:len(header)+lengthBytes]
	return append(header, text...)
}

func tupleOf(lengths []int) string {
	var text strings.Builder
	for _, length := range lengths {
		fmt.Fprintf(&text, "%d, ", length)
	}
	return "(" + strings.TrimSuffix(text.String(), " ") + ")"
}
