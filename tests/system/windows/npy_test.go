//go:build system

package windows

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

// python is Debian's, which has python3-numpy.
const python = "/usr/bin/python3"

type star struct {
	ID    uint16
	Place [2]float64
	Name  [3]byte
}

// npyCase is an array in Python, and what a table of some type must make of it: its shape and elements, or a part of the error.
type npyCase struct {
	array string
	load  func(t *testing.T, path string) (outcome, shared string)
	want  string
}

// as loads a file on two nodes, and keeps it open. It returns what the last rank has, and that rank's file.
func as[T any](t *testing.T, path string) (outcome, shared string) {
	name := "onecopy-test-" + rand.Text()
	commtest.Job{Ranks: 4, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		table, err := win.Load(ctx, world, win.FromNpy[T](path), win.ShmOpen(name), win.NpyHeader())
		if err == nil {
			t.Cleanup(func() { harness.Check(t, table.Close()) })
		}
		if world.Rank() == 3 && err == nil {
			outcome, shared = fmt.Sprint(table.Shape(), table.Data()), table.Path()
		} else if world.Rank() == 3 {
			outcome = err.Error()
		}
		return nil
	})
	return outcome, shared
}

const stars = `np.array([(1, (2.5, 3), b'abc')], np.dtype([('id', '%[1]su2'), ('größe', '%[1]sf8', 2), ('name', 'S3')], align=%s))`

var npyCases = []npyCase{
	{"np.arange(6, dtype='f4').reshape(2, 3)", as[float32], "[2 3] [0 1 2 3 4 5]"},
	{"np.arange(6, dtype='f4').reshape(2, 3)", as[[3]float32], "[2] [[0 1 2] [3 4 5]]"},
	{"np.arange(3, dtype='>i8')", as[int], "[3] [0 1 2]"},
	{"np.array([1 + 2j], '>c8')", as[complex64], "[1] [(1+2i)]"},
	{"np.zeros(1, [('id', 'V2')])", as[struct{ ID [2]byte }], "[1] [{[0 0]}]"},
	{"np.array([True, False])", as[bool], "[2] [true false]"},
	{"np.array(7, 'u1')", as[byte], "[] [7]"},
	{"np.zeros((0, 5))", as[float64], "[0 5] []"},
	{"np.asfortranarray(np.ones((2, 1), 'i2'))", as[int16], "[2 1] [1 1]"},
	{fmt.Sprintf(stars, "<", "True"), as[star], "[1] [{1 [2.5 3] [97 98 99]}]"},
	{fmt.Sprintf(stars, ">", "True"), as[star], "[1] [{1 [2.5 3] [97 98 99]}]"},

	{fmt.Sprintf(stars, "<", "False"), as[star], "align=True"},
	{"np.ones(1, [('lon', 'f8'), ('lat', 'f8')])", as[struct{ Lat, Lon float64 }], "in another order"},
	{"np.ones(4)", as[int64], "it holds float64 in the shape [4], and the table's elements are int64"},
	{"np.ones(4, 'u4')", as[int32], "it holds uint32"},
	{"np.ones((3, 2), 'f4')", as[[3]float32], "in the shape [3 2]"},
	{"np.ones((3, 2)).T", as[float64], "Fortran order"},
	{"np.ones(2, 'f2')", as[uint16], `"<f2" has no type in Go`},
	{"np.array([{}])", as[int64], "pickled"},
}

func TestArraysGoFromNumPyAndBack(t *testing.T) {
	const compare = `
def same(a, b):
    if a.dtype.names:
        return all(same(a[x], b[y]) for x, y in zip(a.dtype.names, b.dtype.names, strict=True))
    if a.dtype.kind in 'SV':
        return a.tobytes() == b.tobytes()
    return a.dtype.newbyteorder('=') == b.dtype and np.array_equal(a, b)
`
	dir := t.TempDir()
	pathOf := func(i, version int) string { return filepath.Join(dir, fmt.Sprint(i, "-", version, ".npy")) }
	save, load := "import numpy as np\n", "import numpy as np\n"+compare
	for i, c := range npyCases {
		for version := 1; version <= 3; version++ {
			save += fmt.Sprintf("with open(%q, 'wb') as f: np.lib.format.write_array(f, %s, (%d, 0))\n", pathOf(i, version), c.array, version)
		}
	}
	harness.Succeed(t, []string{python, "-c", save})
	for i, c := range npyCases {
		for version := 1; version <= 3; version++ {
			outcome, shared := c.load(t, pathOf(i, version))
			if loads := strings.HasPrefix(c.want, "["); loads && outcome != c.want || !strings.Contains(outcome, c.want) {
				t.Errorf("%s in version %d: got %s; want %s", c.array, version, outcome, c.want)
			}
			if shared != "" {
				load += fmt.Sprintf("assert same(%[1]s, np.load(%q, mmap_mode='r')), %[1]q\n", c.array, shared)
			}
		}
	}
	harness.Succeed(t, []string{python, "-c", load})
}
