package report

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/show"
)

// CheckWritable finds a bad path before the job has run for hours, and leaves an earlier report as it is.
func CheckWritable(path string) error {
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

// Write saves the report. A file is replaced in one step, so that a kill leaves either the old report or the new.
func (r *Report) Write(path string) error {
	if stream := ownStream(path); stream != nil {
		return show.JSON(stream, r)
	}
	var text bytes.Buffer
	if err := show.JSON(&text, r); err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A pipe, a link that leads nowhere yet, or a file in another user's directory can only be written in place.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() || unix.Access(filepath.Dir(path), unix.W_OK) != nil {
		return os.WriteFile(path, text.Bytes(), 0o666)
	}
	err := renameio.WriteFile(path, text.Bytes(), 0o666, renameio.WithTempDir(filepath.Dir(path)))
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBUSY) { // another user's in a sticky directory, or a mount point
		return os.WriteFile(path, text.Bytes(), 0o666)
	}
	return err
}

// IsFile reports whether a path can take one report after another, as a pipe or standard output cannot.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err != nil || info.Mode().IsRegular() && ownStream(path) == nil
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
