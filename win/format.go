package win

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/win/internal/npy"
)

// signature identifies a file format by its magic number. Raw data could begin with any four bytes, so a prefix that
// short counts only together with a trailer near the end of the file, or with an extension.
type signature struct {
	format     string
	prefix     string
	trailer    string
	extensions []string
}

const npyFormat = "a NumPy .npy file"

var signatures = []signature{
	{format: npyFormat, prefix: npy.Magic},
	{format: "a zip archive, as .npz and PyTorch files are", prefix: "PK\x03\x04", trailer: "PK\x05\x06"},
	{format: "an HDF5 file", prefix: "\x89HDF\r\n\x1a\n"},
	{format: "a NetCDF file", prefix: "CDF", extensions: []string{".nc", ".cdf"}},
	{format: "a MATLAB file", prefix: "MATLAB 5.0 MAT-file"},
	{format: "a MATLAB file", prefix: "MATLAB 7.3 MAT-file"},
	{format: "a FITS file", prefix: "SIMPLE  ="},
	{format: "an Arrow file", prefix: "ARROW1"},
	{format: "a Parquet file", prefix: "PAR1", trailer: "PAR1"},
	{format: "a GGUF file", prefix: "GGUF", extensions: []string{".gguf"}},
	{format: "a safetensors file", extensions: []string{".safetensors"}},
	{format: "a Python pickle", prefix: "\x80", extensions: []string{".pkl", ".pickle"}},
	{format: "a PNG image", prefix: "\x89PNG\r\n\x1a\n"},
	{format: "a TIFF image", prefix: "II", extensions: []string{".tif", ".tiff"}},
	{format: "a TIFF image", prefix: "MM", extensions: []string{".tif", ".tiff"}},
	{format: "a WAV file", prefix: "RIFF", extensions: []string{".wav"}},
	{format: "compressed with gzip", prefix: "\x1f\x8b\x08", extensions: []string{".gz", ".tgz"}},
	{format: "compressed with bzip2", prefix: "BZh", extensions: []string{".bz2"}},
	{format: "compressed with xz", prefix: "\xfd7zXZ\x00"},
	{format: "compressed with zstd", prefix: "\x28\xb5\x2f\xfd", extensions: []string{".zst"}},
}

// fileEnds holds the facts from which a file's format is recognized.
type fileEnds struct {
	head, tail []byte
	size       int64
	extension  string
}

// checkRaw fails if a file is recognizably something other than raw elements of a type.
func checkRaw(file *os.File, size int64, datatype elem.Datatype) error {
	const endBytes = 128
	length := min(size, endBytes)
	ends := fileEnds{make([]byte, length), make([]byte, length), size, strings.ToLower(filepath.Ext(file.Name()))}
	// If these reads fail, reading the whole file fails too, and reports the error.
	_, _ = file.ReadAt(ends.head, 0)
	_, _ = file.ReadAt(ends.tail, size-length)
	switch format := ends.format(datatype); format {
	case "":
		return nil
	case npyFormat:
		return fmt.Errorf("%s is %s, not raw elements: load it with win.FromNpy", file.Name(), format)
	default:
		return fmt.Errorf("%s is %s, not raw elements: write it without header or encoding, as NumPy's tofile does, "+
			"or decode it in a loader of your own", file.Name(), format)
	}
}

// format describes the file's format, or returns "" if the file may be raw.
func (e fileEnds) format(datatype elem.Datatype) string {
	kind := reflect.Kind(datatype.Layout())
	// A program that loads a file's bytes means to parse them, unless the file is itself an array of bytes.
	if kind == reflect.Uint8 && datatype.Size() == 1 && !e.isNpyOfBytes() {
		return ""
	}
	if i := slices.IndexFunc(signatures, e.matches); i >= 0 {
		return signatures[i].format
	}
	// Raw integers can look like the next two formats by chance. Raw floating-point numbers would have to be absurd
	// values.
	switch {
	case kind != reflect.Float32 && kind != reflect.Float64:
		return ""
	case e.isFortranRecord():
		return "a Fortran unformatted record"
	case e.isText():
		return "text"
	}
	return ""
}

func (e fileEnds) matches(s signature) bool {
	return bytes.HasPrefix(e.head, []byte(s.prefix)) && bytes.Contains(e.tail, []byte(s.trailer)) &&
		(s.extensions == nil || slices.Contains(s.extensions, e.extension))
}

// oneByteDtype matches the header of a .npy file whose elements are integers or booleans of one byte.
var oneByteDtype = regexp.MustCompile(`'descr': '[|<>=]?[uib]1'`)

func (e fileEnds) isNpyOfBytes() bool {
	return bytes.HasPrefix(e.head, []byte(npy.Magic)) && oneByteDtype.Match(e.head)
}

// isFortranRecord reports whether the file is one record, which has its length before and after it.
func (e fileEnds) isFortranRecord() bool {
	const marker = 4
	return e.size > 2*marker && bytes.HasSuffix(e.tail, e.head[:marker]) &&
		int64(binary.NativeEndian.Uint32(e.head)) == e.size-2*marker
}

// isText needs the extension too, since a number can consist of printable bytes.
func (e fileEnds) isText() bool {
	isBinary := func(b byte) bool { return b < '\t' || b > '\r' && b < ' ' || b > '~' }
	return e.size > 0 && slices.Contains([]string{".csv", ".tsv", ".txt", ".json"}, e.extension) && !slices.ContainsFunc(e.head, isBinary)
}
