package live

import (
	"path/filepath"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func formatSize(bytes *int64, exact bool) string {
	if bytes == nil {
		return "?"
	}
	if !exact {
		return "≥" + size.Format(*bytes)
	}
	return size.Format(*bytes)
}

func withoutDirectory(command string) string {
	program, _, _ := strings.Cut(command, " ")
	if filepath.IsAbs(program) {
		return strings.TrimPrefix(command[strings.LastIndexByte(program, '/'):], "/")
	}
	return command
}
