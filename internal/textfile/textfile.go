// Package textfile reads small text files, whichever encoding (UTF-8 or UTF-16) and line ends an editor has used.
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

const maxSize = 32 * size.MiB

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns a file's text as UTF-8, without a byte order mark and with lines that end in "\n".
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if len(text) > maxSize {
		return "", fmt.Errorf("%s is larger than %s, which is the limit", path, size.Format(maxSize))
	}
	return lineEnds.Replace(string(text)), err
}
