package win_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/win"
)

func writeFile(t *testing.T, length int) (path string, contents []byte) {
	t.Helper()
	path, contents = filepath.Join(t.TempDir(), "data"), make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(contents)
	if err := os.WriteFile(path, contents, 0o600); err != nil {
		t.Fatal(err)
	}
	return path, contents
}

func TestFileOfAnyLengthIsLoadedWhole(t *testing.T) {
	for _, length := range []int{0, 1, 4097, 33*size.MiB + 3} {
		path, contents := writeFile(t, length)
		table, err := win.LoadNamed(t.Context(), path, win.FromFile[byte](path))
		if err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(table.Data(), contents) {
			t.Errorf("a file of %d bytes was loaded as %d others", length, len(table.Data()))
		}
		if err := table.Close(); err != nil || table.Data() != nil {
			t.Errorf("Close gave %v, and left %d bytes", err, len(table.Data()))
		}
	}
}

func TestUnusableFileIsNamedInTheError(t *testing.T) {
	odd, _ := writeFile(t, 9)
	dir := t.TempDir()
	pipe := filepath.Join(dir, "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, complaint := range map[string]string{
		filepath.Join(dir, "missing"): "no such file",
		dir:                           "is a directory",
		pipe:                          "a pipe or a device",
		odd:                           "not a whole number of 8-byte elements",
		"/proc/self/status":           "does not have the 0 bytes",
	} {
		_, err := win.LoadNamed(t.Context(), dir, win.FromFile[float64](path))
		if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), complaint) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func TestFileThatChangesLengthWhileLoadingIsAnError(t *testing.T) {
	for _, newLength := range []int64{50, 200} {
		path, _ := writeFile(t, 100)
		_, err := win.LoadNamed(t.Context(), path, func(ctx context.Context, alloc win.Alloc[byte]) error {
			return win.FromFile[byte](path)(ctx, func(n int) ([]byte, error) {
				if err := os.Truncate(path, newLength); err != nil {
					return nil, err
				}
				return alloc(n)
			})
		})
		if err == nil || !strings.Contains(err.Error(), "changed while") {
			t.Errorf("a change to %d bytes gave %v", newLength, err)
		}
	}
}

func TestCancelledReadMatchesTheContextsErrorWhateverItsCause(t *testing.T) {
	path, _ := writeFile(t, 100)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("a cause"))
	err := win.FromFile[byte](path)(ctx, func(n int) ([]byte, error) { return make([]byte, n), nil })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
