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

// CheckWritable returns an error if no report can be written at path, so that a bad path is found before the job has
// run for hours. It does not change an existing report.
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
			_ = os.Remove(path) // an empty file would be mistaken for a report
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

// Write saves the report as JSON. A regular file is replaced atomically, so that a kill leaves either the old report or
// the new one.
func (r *Report) Write(path string) error {
	if stream := standardStream(path); stream != nil {
		return show.JSON(stream, r)
	}
	var text bytes.Buffer
	if err := show.JSON(&text, r); err != nil {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// A pipe, a dangling symbolic link, or a file in a directory that we cannot write to can only be written in place.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() || unix.Access(filepath.Dir(path), unix.W_OK) != nil {
		return os.WriteFile(path, text.Bytes(), 0o666)
	}
	err := renameio.WriteFile(path, text.Bytes(), 0o666, renameio.WithTempDir(filepath.Dir(path)))
	// Renaming fails over another user's file in a sticky directory, and over a mount point.
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBUSY) {
		return os.WriteFile(path, text.Bytes(), 0o666)
	}
	return err
}

// IsFile reports whether a report at path can be overwritten by a later one. That is not so for a pipe or standard
// output.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err != nil || info.Mode().IsRegular() && standardStream(path) == nil
}

// standardStream returns standard output or standard error if a path, such as /dev/stdout, leads to it. Opening that
// path again would truncate what the command wrote there.
func standardStream(path string) *os.File {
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
