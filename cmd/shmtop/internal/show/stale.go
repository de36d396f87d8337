package show

import (
	"errors"
	"fmt"
	"io"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
)

// StaleFiles prints a line for each stale file, starting with done (such as "Removed"). It returns the errors of the
// files that could not be removed.
func StaleFiles(w io.Writer, done string, files []shm.StaleFile) error {
	if len(files) == 0 {
		fmt.Fprintln(w, "You have no stale onecopy files in /dev/shm.")
	}
	var failures error
	for _, file := range files {
		if file.Err != nil {
			failures = errors.Join(failures, file.Err)
			continue
		}
		fmt.Fprintf(w, "%s %s (%s)\n", done, Text(file.Path), size.Format(file.Bytes))
	}
	return failures
}
