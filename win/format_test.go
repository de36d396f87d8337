package win_test

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/win"
)

// loadAs writes a file, and returns the error of loading it.
func loadAs[T any](t *testing.T, name, contents string) error {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	table, err := win.LoadNamed(t.Context(), path, win.FromFile[T](path))
	if err != nil {
		return err
	}
	return table.Close()
}

func npy(descr string) string {
	header := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (0,), }", descr)
	return fmt.Sprintf("\x93NUMPY\x01\x00\x76\x00%-117s\n", header)
}

func raw[T int32 | float32](values ...T) string {
	data, _ := binary.Append(nil, binary.NativeEndian, values)
	return string(data)
}

func TestFileThatIsNotRawIsRefusedByName(t *testing.T) {
	var zipped, gzipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	_, err := archive.Create("arr_0.npy")
	if err = errors.Join(err, archive.Close(), gzip.NewWriter(&gzipped).Close()); err != nil {
		t.Fatal(err)
	}
	for _, file := range []struct{ name, contents, format string }{
		{"a.npy", npy("<f4"), "NumPy .npy"},
		{"renamed", npy("<f8") + "odd", "NumPy .npy"},
		{"a.npz", zipped.String(), "zip archive"},
		{"a.bin.GZ", gzipped.String(), "gzip"},
		{"a.h5", "\x89HDF\r\n\x1a\n", "HDF5"},
		{"a.nc", "CDF\x01", "NetCDF"},
		{"fort.10", raw[int32](8) + raw[float32](1, 2) + raw[int32](8), "Fortran"},
		{"a.csv", "1.5,2.5\n", "is text"},
	} {
		err := loadAs[float32](t, file.name, file.contents)
		if err == nil || !strings.Contains(err.Error(), file.name+" is ") || !strings.Contains(err.Error(), file.format) {
			t.Errorf("%s gave %v", file.name, err)
		}
		if err := loadAs[byte](t, file.name, file.contents); err != nil {
			t.Errorf("the bytes of %s gave %v", file.name, err)
		}
	}
	for _, dtype := range []string{"|u1", "<u1", "|i1", "|b1"} {
		if err := loadAs[uint8](t, "image.npy", npy(dtype)); err == nil || !strings.Contains(err.Error(), "NumPy .npy") {
			t.Errorf("an array of %s gave %v", dtype, err)
		}
	}
}

func TestRawFileThatResemblesAFormatIsLoaded(t *testing.T) {
	err := errors.Join(
		loadAs[int32](t, "like-gzip", raw[int32](0x088b1f, 0)),
		loadAs[int32](t, "like-zip", raw[int32](0x04034b50, 0)),
		loadAs[int32](t, "like-fortran", raw[int32](4, 4, 4)),
		loadAs[float32](t, "zeros", raw[float32](0, 0)),
		loadAs[float32](t, "printable", "AAAABBBB"),
		loadAs[float32](t, "misnamed.npy", raw[float32](1, 2)),
		loadAs[float32](t, "misnamed.txt", raw[float32](1, 2)),
		loadAs[float32](t, "empty.csv", ""),
		loadAs[[4]byte](t, "words.txt", "ACGTTGCA"),
	)
	random := rand.NewChaCha8([32]byte{})
	for length := range 40 {
		contents := make([]byte, 4*length)
		_, _ = random.Read(contents)
		err = errors.Join(err, loadAs[float32](t, "random", string(contents)))
	}
	if err != nil {
		t.Error(err)
	}
}
