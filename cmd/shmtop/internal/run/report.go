package run

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// checkWritable finds a bad path before the job has run for hours, and leaves an earlier report as it is.
func checkWritable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return err
		}
		_ = file.Close()
		if link, err := os.Lstat(path); err == nil && link.Mode().IsRegular() {
			_ = os.Remove(path) // an empty file is no report
		}
		return nil
	case info.IsDir():
		err = unix.EISDIR
	default:
		err = unix.Access(path, unix.W_OK)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func writeReport(path string, result *Result) error {
	if stream := ownStream(path); stream != nil {
		return show.JSON(stream, result)
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(show.JSON(file, result), file.Close())
}

// ownStream returns standard output or error if a path, such as /dev/stdout, leads to it.
// Opening that anew would wipe out what the command wrote there.
func ownStream(path string) *os.File {
	target, err := os.Stat(path)
	if err != nil {
		return nil
	}
	for _, stream := range []*os.File{os.Stdout, os.Stderr} {
		if info, err := stream.Stat(); err == nil && os.SameFile(info, target) {
			return stream
		}
	}
	return nil
}
