package npy

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// dtype is the layout of an element: which numbers lie where. The names of its fields need not be those of the Go type.
type dtype struct {
	bytes  int
	runs   []run
	names  []string // of its fields, in lower case and without underscores
	goLike string   // the Go type that it resembles, for errors
}

// run is consecutive numbers of one type. A complex number is two, since each half has its own byte order.
type run struct {
	offset, count int
	number
	bigEndian bool
}

// number is a type of number, in NumPy's letters: b for bool, i, u, f, and c for half of a complex number.
type number struct {
	letter byte
	bytes  int
}

// maxRuns bounds the work for a dtype that has long arrays of structs.
const maxRuns = 1 << 20

var errTooLarge = errors.New("its dtype is too large")

// appendRepeated adds count consecutive values of another dtype at the end.
func (d *dtype) appendRepeated(part dtype, count int) error {
	if part.bytes == 0 || count == 0 {
		return nil
	}
	if count > (math.MaxUint32-d.bytes)/part.bytes {
		return errTooLarge
	}
	runs, repeats := part.runs, count
	if len(runs) == 1 && runs[0].count*runs[0].bytes == part.bytes {
		whole := runs[0]
		whole.count *= count
		runs, repeats = []run{whole}, 1
	}
	if len(d.runs)+len(runs)*repeats > maxRuns {
		return errTooLarge
	}
	for i := 0; i < repeats && len(runs) > 0; i++ {
		for _, r := range runs {
			r.offset += d.bytes + i*part.bytes
			d.runs = appendRun(d.runs, r)
		}
	}
	d.bytes += count * part.bytes
	return nil
}

// appendRun joins a run to the last one if it continues that.
func appendRun(runs []run, r run) []run {
	if n := len(runs); n > 0 {
		if last := &runs[n-1]; last.number == r.number && last.bigEndian == r.bigEndian && last.offset+last.count*last.bytes == r.offset {
			last.count += r.count
			return runs
		}
	}
	return append(runs, r)
}

// hasLayoutOf reports whether two dtypes differ at most in their byte order.
func (d dtype) hasLayoutOf(other dtype) bool {
	native := func(d dtype) (runs []run) {
		for _, r := range d.runs {
			r.bigEndian = false
			runs = appendRun(runs, r)
		}
		return runs
	}
	return d.bytes == other.bytes && slices.Equal(native(d), native(other))
}

// typeString matches a dtype that has no fields, such as <f4, |S10 or <M8[ns].
var typeString = regexp.MustCompile(`^([<>|=]?)([A-Za-z])(\d{0,9})(?:\[\w+\])?$`)

var goNames = map[byte]string{'i': "int", 'u': "uint", 'f': "float", 'c': "complex"}

func parseDtype(descr literal) (dtype, error) {
	if descr.kind == list {
		return parseFields(descr.items)
	}
	parts := typeString.FindStringSubmatch(descr.text)
	if parts == nil {
		return dtype{}, fmt.Errorf("its dtype %.40q is not known", descr.text)
	}
	letter := parts[2][0]
	bytes, _ := strconv.Atoi(parts[3]) // 0 for an object
	r, goLike := run{count: 1, number: number{letter, bytes}}, fmt.Sprint(goNames[letter], 8*bytes)
	switch key := parts[2] + parts[3]; {
	case letter == 'O':
		return dtype{}, errors.New("it holds pickled Python objects, not numbers")
	case (letter == 'S' || letter == 'V') && bytes > 0:
		r, goLike = run{count: bytes, number: number{'u', 1}}, fmt.Sprintf("[%d]byte", bytes)
	case letter == 'U' && bytes > 0:
		r, goLike = run{count: bytes, number: number{'i', 4}}, fmt.Sprintf("[%d]rune", bytes)
	case key == "M8" || key == "m8":
		r.letter, goLike = 'i', "int64"
	case key == "b1":
		goLike = "bool"
	case key == "c8" || key == "c16":
		r.count, r.bytes = 2, bytes/2
	case !slices.Contains([]string{"i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"}, key):
		return dtype{}, fmt.Errorf("its dtype %q has no type in Go: convert the array with astype, or save a view of it as integers", descr.text)
	}
	r.bigEndian = parts[1] == ">" && r.bytes > 1
	return dtype{bytes: r.count * r.bytes, runs: []run{r}, goLike: goLike}, nil
}

// parseFields parses a structured dtype. Each field is a tuple of a name, a dtype and perhaps a shape. Padding is a field without a name.
func parseFields(fields []literal) (d dtype, err error) {
	var names []string
	for _, field := range fields {
		shape, valid := []int{}, len(field.items) == 2
		if len(field.items) == 3 {
			shape, valid = field.items[2].dimensions()
		}
		count, fits := Count(shape)
		if !valid || !fits {
			return dtype{}, errors.New("its .npy header is damaged: a field of its dtype is not valid")
		}
		part, err := parseDtype(field.items[1])
		if err != nil {
			return dtype{}, err
		}
		if name := field.items[0]; name.kind == str && name.text == "" {
			part.runs = nil
		} else {
			d.names = append(d.names, strings.ToLower(strings.ReplaceAll(name.text, "_", "")))
			names = append(names, fmt.Sprintf("%q %s%s at byte %d", field.items[0].text, arrayPrefix(shape), part.goLike, d.bytes))
		}
		if err := d.appendRepeated(part, count); err != nil {
			return dtype{}, err
		}
	}
	d.goLike = fmt.Sprintf("struct{%.400s} of %d bytes", strings.Join(names, "; "), d.bytes)
	return d, nil
}

func arrayPrefix(shape []int) string {
	var text strings.Builder
	for _, length := range shape {
		fmt.Fprintf(&text, "[%d]", length)
	}
	return text.String()
}

// splitArray returns the innermost element type of nested arrays, and their lengths.
func splitArray(t reflect.Type) (base reflect.Type, shape []int) {
	for ; t.Kind() == reflect.Array; t = t.Elem() {
		shape = append(shape, t.Len())
	}
	return t, shape
}

// descrOf returns the dtype of a Go type that is not an array, as a Python literal.
func descrOf(t reflect.Type) string {
	letter := "u"
	switch kind := t.Kind(); {
	case kind == reflect.Struct:
		return descrOfStruct(t)
	case kind == reflect.Bool:
		letter = "b"
	case kind <= reflect.Int64:
		letter = "i"
	case kind >= reflect.Complex64:
		letter = "c"
	case kind >= reflect.Float32:
		letter = "f"
	}
	if t.Size() == 1 {
		return fmt.Sprintf("'|%s1'", letter)
	}
	return fmt.Sprintf("'<%s%d'", letter, t.Size())
}

func descrOfStruct(t reflect.Type) string {
	var fields []string
	var end uintptr
	padTo := func(offset uintptr) {
		if offset > end {
			fields = append(fields, fmt.Sprintf("('', '|V%d')", offset-end))
		}
	}
	for field := range t.Fields() {
		if field.Name == "_" || field.Type.Size() == 0 {
			continue
		}
		padTo(field.Offset)
		end = field.Offset + field.Type.Size()
		if base, shape := splitArray(field.Type); shape != nil {
			fields = append(fields, fmt.Sprintf("('%s', %s, %s)", field.Name, descrOf(base), tupleOf(shape)))
		} else {
			fields = append(fields, fmt.Sprintf("('%s', %s)", field.Name, descrOf(base)))
		}
	}
	padTo(t.Size())
	return "[" + strings.Join(fields, ", ") + "]"
}

// dtypeOf returns the dtype of a Go type.
func dtypeOf(t reflect.Type) (d dtype, err error) {
	base, shape := splitArray(t)
	descr, err := parseLiteral(descrOf(base))
	if err != nil {
		return dtype{}, err
	}
	part, err := parseDtype(descr)
	if err != nil {
		return dtype{}, err
	}
	count, _ := Count(shape)
	d.names = part.names
	err = d.appendRepeated(part, count)
	return d, err
}

// match returns the stored dtype of one value of a Go type, and the array's shape in such values.
// A Go array takes the place of as many of the last dimensions as it needs.
func match(stored dtype, shape []int, goType reflect.Type) (dtype, []int, error) {
	wanted, err := dtypeOf(goType)
	if err != nil {
		return dtype{}, nil, err
	}
	if !slices.Equal(stored.names, wanted.names) && slices.Equal(slices.Sorted(slices.Values(stored.names)), slices.Sorted(slices.Values(wanted.names))) {
		return dtype{}, nil, fmt.Errorf("it holds %s, and %v has those fields in another order", stored.goLike, goType)
	}
	_, inner := splitArray(goType)
	for taken := min(len(inner), len(shape)); taken >= 0; taken-- {
		outer := shape[:len(shape)-taken]
		if !slices.Equal(shape[len(outer):], inner[:taken]) {
			continue
		}
		var element dtype
		count, _ := Count(inner[:taken])
		if element.appendRepeated(stored, count) == nil && element.hasLayoutOf(wanted) {
			return element, outer, nil
		}
	}
	remedy := "use that type, or convert the array with astype"
	if strings.HasPrefix(stored.goLike, "struct") {
		remedy = "use a struct with those numbers at those offsets; NumPy pads fields as Go does if its dtype has align=True"
	}
	return dtype{}, nil, fmt.Errorf("it holds %s in the shape %v, and the table's elements are %v: %s", stored.goLike, shape, goType, remedy)
}
