package shm

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

func freshName(t *testing.T) (name, path string) {
	name = "onecopy-test-" + rand.Text()
	path = filepath.Join(namedDir, name)
	t.Cleanup(func() { _ = os.Remove(path) })
	return name, path
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestNameLastsAsLongAsAnyHolder(t *testing.T) {
	name, path := freshName(t)
	creator, data := mapped(t, ReadWrite)(CreateNamed("/"+name, 3))
	copy(data, "abc")
	reader, _ := mapped(t, ReadOnly)(Open(name))
	check(t, creator.Close())
	RemoveStale()
	if text, err := os.ReadFile(path); string(text) != "abc" {
		t.Errorf("with a reader left, the file holds %q, %v", text, err)
	}
	if _, err := CreateNamed(name, 1); !errors.Is(err, fs.ErrExist) || !strings.Contains(err.Error(), "running process") {
		t.Errorf("taking a live name gave %v", err)
	}
	check(t, reader.Close())
	if exists(path) {
		t.Error("the file outlived its last holder")
	}
}

func TestStaleFileIsReplacedAndNeverOpened(t *testing.T) {
	name, path := freshName(t)
	check(t, os.WriteFile(path, []byte("old"), namedMode))
	if _, err := Open(name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening a stale file gave %v", err)
	}
	check(t, os.WriteFile(path, []byte("old"), namedMode))
	if _, data := mapped(t, ReadWrite)(CreateNamed(name, 2)); string(data) != "\x00\x00" {
		t.Errorf("the new segment holds %q", data)
	}
}

func TestAnotherProgramsFileIsOpenedButNeverRemoved(t *testing.T) {
	name, path := freshName(t)
	check(t, os.WriteFile(path, []byte("precious"), 0o600))
	if _, err := CreateNamed(name, 1); !errors.Is(err, fs.ErrExist) || !strings.Contains(err.Error(), "another program") {
		t.Errorf("taking its name gave %v", err)
	}
	s, data := mapped(t, ReadOnly)(Open(name))
	if string(data) != "precious" {
		t.Errorf("it holds %q", data)
	}
	check(t, s.Seal())
	check(t, s.Close())
	if !exists(path) {
		t.Error("it was removed")
	}
}

func TestOneOfManyCreatorsGetsTheName(t *testing.T) {
	name, path := freshName(t)
	for range 10 {
		check(t, os.WriteFile(path, nil, namedMode))
		winners := make(chan *Segment, 8)
		var creators sync.WaitGroup
		for range cap(winners) {
			creators.Go(func() {
				if s, err := CreateNamed(name, 1); err == nil {
					winners <- s
				} else if !errors.Is(err, fs.ErrExist) {
					t.Error(err)
				}
			})
		}
		creators.Wait()
		if len(winners) != 1 || !exists(path) {
			t.Fatalf("%d creators got the name; the file exists: %v", len(winners), exists(path))
		}
		check(t, (<-winners).Close())
	}
}

func TestBadNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", "/", ".", "..", "a/b", "../a", "a\x00", strings.Repeat("a", 256)} {
		if _, err := CreateNamed(name, 1); err == nil || !strings.Contains(err.Error(), "cannot name a segment") {
			t.Errorf("%q gave %v", name, err)
		}
	}
}
