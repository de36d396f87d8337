// Package textfile reads small files that a person may have saved from any editor.
package textfile

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const largest = 32 * size.MiB

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns a file's text as UTF-8, without a byte order mark and with lines that end in "\n".
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Decode(path, file)
}

// Decode is Read for a file that is open.
func Decode(path string, file io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), largest+1))
	if len(text) > largest {
		return "", fmt.Errorf("%s is larger than %s, which is the limit", path, size.Format(largest))
	}
	return lineEnds.Replace(string(text)), err
}
