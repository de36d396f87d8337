package windows

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

func TestLowestRankLoadsAndAllReadOnly(t *testing.T) {
	onRanks(t, 4, func(r rank) {
		// Two communicators, in which the order of the ranks is reversed.
		half, err := r.world.Split(r.ctx, r.me%2, -r.me)
		harness.Check(r, err)
		defer half.Close()
		var filled []int64
		table, err := win.LoadOnce(r.ctx, half, 3, func(data []int64) error {
			filled, data[2] = data, int64(r.me)
			return nil
		})
		harness.Check(r, err)
		defer table.Close()
		if want := []int64{0, 0, int64(2 + r.me%2)}; !slices.Equal(table.Data(), want) || (filled != nil) != (r.me >= 2) {
			r.Errorf("rank %d filled %v and reads %v; want %v", r.me, filled, table.Data(), want)
		}
		if !storeFaults(table.Data()) || filled != nil && !storeFaults(filled) {
			r.Error("the table can be written")
		}
	})
}

func TestFailedLoadFailsOnAllRanks(t *testing.T) {
	onRanks(t, 3, func(r rank) {
		try := func(totalLen int, fill func([]int64) error) error {
			_, err := win.LoadOnce(r.ctx, r.world, totalLen, fill)
			return err
		}
		succeed := func([]int64) error { return nil }
		r.wantFailure(try(on(r, 2, -1, 8), succeed), 2, "negative")
		r.wantFailure(try(on(r, 1, 9, 8), succeed), 1, "length is 9", "rank 0 is 8")
		r.wantFailure(try(1<<41, succeed), 0, "not enough memory", "16 TiB")
		r.wantFailure(try(8, func(data []int64) error { data[8] = 1; return nil }), 0, "panicked at", "load_test.go", "out of range")
		r.wantFailure(try(8, func([]int64) error { return errors.New(strings.Repeat("long ", 5000)) }), 0, "long long")

		own := errors.New("bad checksum")
		err := try(8, func([]int64) error { return own })
		if r.me == 0 && !errors.Is(err, own) {
			r.Errorf("the loader's own error was lost in %v", err)
		}
		r.wantFailure(err, 0, "bad checksum")

		_, err = win.Load(r.ctx, r.world, win.FromFile[byte]("/no/such/file"))
		if !errors.Is(err, fs.ErrNotExist) {
			r.Errorf("%v is not ErrNotExist", err)
		}
		r.wantFailure(err, 0, "/no/such/file")

		_, err = win.Load(r.ctx, r.world, func(context.Context, win.Alloc[[]int]) error { return nil })
		r.wantFailure(err, 0, "pointer")
	})
}

func TestTableExampleChecksumsAFileOfAnyLength(t *testing.T) {
	for _, length := range []int{0, 1, 5_000_003} {
		path, contents := filepath.Join(t.TempDir(), "a table"), []byte(strings.Repeat("0123456", length)[:length])
		harness.Check(t, os.WriteFile(path, contents, 0o600))
		result := harness.Succeed(t, harness.Launch(t, 3, []string{harness.Binary(t, "examples/table"), path}))
		for _, want := range []string{"All 3 ranks", fmt.Sprintf("CRC-32 %08x", crc32.ChecksumIEEE(contents))} {
			if strings.Count(result.Stdout, want) != 1 {
				t.Errorf("%d bytes: want %q once in %+v", length, want, result)
			}
		}
	}
}

func TestTableExampleComplainsOnce(t *testing.T) {
	dir := t.TempDir()
	for path, complaint := range map[string]string{dir: "is a directory", filepath.Join(dir, "missing"): "no such file"} {
		result := harness.Run(t, harness.Launch(t, 5, []string{harness.Binary(t, "examples/table"), path}))
		if result.Code != 1 || strings.Count(result.Stderr, path+": "+complaint) != 1 || strings.Count(result.Stderr, "\n") > 2 {
			t.Errorf("%s gave %+v", path, result)
		}
	}
}
