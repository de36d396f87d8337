// Package textfile reads small files that a person may have saved from any editor.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const largest = 16 * size.MiB

// Read returns a file's text as UTF-8, without a byte order mark.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), largest+1))
	if len(text) > largest {
		return "", fmt.Errorf("%s is larger than %s", path, size.Format(largest))
	}
	return string(text), err
}
