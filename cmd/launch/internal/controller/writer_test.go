package controller

import (
	"os"
	"testing"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
)

func TestOutputDirLimitsOpenFilesAndAppendsOnReopening(t *testing.T) {
	const ranks = maxOpenFiles + 1
	files, err := newRankFiles(t.TempDir(), wire.Stdout, ranks)
	if err != nil {
		t.Fatal(err)
	}
	defer files.close() //nolint:errcheck // the test reads the files instead
	for i := range 2 * ranks {
		if err := files.write(i%ranks, []byte("x")); err != nil || len(files.open) > maxOpenFiles {
			t.Fatalf("write %d leaves %d files open: %v", i, len(files.open), err)
		}
	}
	for rank := range ranks {
		if got, err := os.ReadFile(files.path(rank)); string(got) != "xx" {
			t.Fatalf("the file of rank %d holds %q: %v", rank, got, err)
		}
	}
}
