package win_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/win"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// labelWithCache shares a genome, which gets a label if it has to be built, and returns the label that it has.
func labelWithCache(t testing.TB, path, version, label string) string {
	t.Helper()
	shared, err := win.ShareNamed(t.Context(), rand.Text(), buildGenome(label), win.CacheFile(path, version))
	check(t, err)
	defer shared.Close()
	check(t, checkGenome(shared.Value(), shared.Value().Label))
	return strings.Clone(shared.Value().Label)
}

func TestOnlyAWholeAndCurrentCacheFileOfThisUserIsUsed(t *testing.T) {
	wantNoValuesLeft(t)
	edit := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			contents, err := os.ReadFile(path)
			return errors.Join(err, os.WriteFile(path, change(contents), 0o600))
		}
	}
	spoilers := map[string]func(path string) error{
		"empty":            edit(func([]byte) []byte { return nil }),
		"truncated":        edit(func(b []byte) []byte { return b[:len(b)-1] }),
		"longer":           edit(func(b []byte) []byte { return append(b, 0) }),
		"a changed base":   edit(func(b []byte) []byte { b[43]++; return b }),
		"a changed byte":   edit(func(b []byte) []byte { b[len(b)/2]++; return b }),
		"writable by more": func(path string) error { return os.Chmod(path, 0o620) },
		"another version":  func(path string) error { labelWithCache(t, path, "0", "other"); return nil },
		"another type": func(path string) error {
			shared, err := win.ShareNamed(t.Context(), rand.Text(), func(context.Context, *win.Arena) (*gene, error) { return new(gene), nil }, win.CacheFile(path, "1"))
			check(t, err)
			return shared.Close()
		},
	}
	if os.Geteuid() == 0 {
		spoilers["another user's"] = func(path string) error { return os.Chown(path, 4242, 4242) }
	}
	for name, spoil := range spoilers {
		path := filepath.Join(t.TempDir(), "new directory", "cache")
		labels := []string{labelWithCache(t, path, "1", "first"), labelWithCache(t, path, "1", "second")}
		check(t, spoil(path))
		labels = append(labels, labelWithCache(t, path, "1", "third"), labelWithCache(t, path, "1", "fourth"))
		if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 || !slices.Equal(labels, []string{"first", "first", "third", "third"}) {
			t.Errorf("%s: got %q and the files %v", name, labels, files)
		}
	}
}

func TestACachedValueIsRelocatedIfItsAddressIsTaken(t *testing.T) {
	option := win.CacheFile(filepath.Join(t.TempDir(), "cache"), "")
	first, second := shareAlone(t, buildGenome("first"), option), shareAlone(t, mustNotBuild[*genome], option)
	if err := checkGenome(second, "first"); err != nil || &first.Genes[0] == &second.Genes[0] {
		t.Errorf("the second copy is wrong, or points into the first: %v", err)
	}
}

func TestACacheFileThatCannotBeSavedIsOnlyAWarning(t *testing.T) {
	var warnings bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&warnings, nil)))
	pipe := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	for _, path := range []string{pipe, t.TempDir(), pipe + "/cache"} {
		if labelWithCache(t, path, "", "built") != "built" || !strings.Contains(warnings.String(), path) {
			t.Errorf("%s: the warnings are %q", path, &warnings)
		}
	}
	if info, err := os.Stat(pipe); err != nil || info.Mode().IsRegular() {
		t.Error("the pipe has been replaced")
	}
}

func TestAnAbandonedDraftOfACacheFileIsRemoved(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{".cache.onecopy-draft-old", ".cache.onecopy-draft-new", "other"} {
		check(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		if !strings.HasSuffix(name, "new") {
			check(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Now().Add(-time.Hour)))
		}
	}
	labelWithCache(t, filepath.Join(dir, "cache"), "", "built")
	if files, _ := os.ReadDir(dir); len(files) != 3 || files[0].Name() != ".cache.onecopy-draft-new" {
		t.Errorf("the files are %v", files)
	}
}

// The fuzzer overwrites a part of a good file, and cuts it.
func FuzzCacheFile(f *testing.F) {
	path := filepath.Join(f.TempDir(), "cache")
	labelWithCache(f, path, "", "cached")
	good, err := os.ReadFile(path)
	check(f, err)
	for offset := range uint(80) {
		f.Add(offset, []byte{0xff}, uint(0))
	}
	f.Add(uint(48), []byte("\xff\xff\xff\xff\xff\xff\xff\x7f\x00\x00\x00\x00\x00\x00\x00\x80"), uint(8))
	f.Fuzz(func(t *testing.T, offset uint, patch []byte, cut uint) {
		changed := slices.Clone(good)
		copy(changed[offset%uint(len(good)):], patch)
		changed = changed[:uint(len(good))-cut%uint(len(good))]
		check(t, os.WriteFile(path, changed, 0o600))
		if label := labelWithCache(t, path, "", "built"); (label == "cached") != bytes.Equal(changed, good) {
			t.Errorf("the value is the %s one", label)
		}
	})
}

func TestWithPerNodeEachNodeHasItsOwnCacheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "cache")
	for start := range 2 {
		commtest.Job{Ranks: 2, Nodes: 2}.Run(t, func(ctx context.Context, world *comm.Comm) error {
			shared, err := win.Share(ctx, world, buildGenome(fmt.Sprint(start, world.Rank())), win.PerNode(), win.CacheFile(path, ""))
			if err != nil {
				return err
			}
			return errors.Join(checkGenome(shared.Value(), fmt.Sprint(0, world.Rank())), shared.Close())
		})
	}
}
