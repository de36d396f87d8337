package sharedbuf

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// In these tests the process is its own peer. Package tests/messages has real ones.
var self, page = os.Getpid(), os.Getpagesize()

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// share returns a registered memfd of random bytes, which has the test's name.
func share(t testing.TB, length int) (file *os.File, mapping []byte) {
	fd, err := unix.MemfdCreate(t.Name(), unix.MFD_CLOEXEC)
	check(t, err)
	file = os.NewFile(uintptr(fd), t.Name())
	check(t, file.Truncate(int64(length)))
	mapping, err = mappings.MapAligned(fd, length, unix.PROT_READ|unix.PROT_WRITE)
	check(t, err)
	_, _ = rand.NewChaCha8([32]byte{byte(fd)}).Read(mapping)
	Register(mapping, fd, nil)
	t.Cleanup(func() {
		Unregister(mapping)
		mappings.Unmap(mapping)
		_ = file.Close()
	})
	return file, mapping
}

func locate(t testing.TB, buffer []byte) Ref {
	t.Helper()
	ref, found := Locate(buffer)
	if !found {
		t.Fatal("a shared buffer was not located")
	}
	return ref
}

func arrives(ref Ref, want []byte) bool {
	got := make([]byte, len(want))
	return Read(self, ref, got) && bytes.Equal(got, want)
}

// cachedMappings counts the read-only mappings of the test's files.
func cachedMappings(t *testing.T) (count int) {
	maps, err := os.ReadFile("/proc/self/maps")
	check(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, " r--s ") && strings.Contains(line, "memfd:"+t.Name()) {
			count++
		}
	}
	return count
}

func TestReadCopiesAnyPartOfAFile(t *testing.T) {
	_, mapping := share(t, 2*readStep+page)
	for _, part := range [][]byte{mapping, mapping[7:8], mapping[page+1:], mapping[:readStep], mapping[len(mapping)-1:]} {
		ref := locate(t, part)
		if half := len(part) / 2; !arrives(ref, part) || !arrives(ref.Add(half), part[half:]) {
			t.Errorf("%d bytes at offset %d did not arrive", len(part), ref.offset)
		}
	}
	if count := cachedMappings(t); count != 1 {
		t.Errorf("the file has %d mappings in the cache", count)
	}
	if bytes := elem.Size[Ref](); bytes != 24 || elem.Check[Ref]() != nil {
		t.Errorf("a Ref has %d bytes, or a pointer", bytes)
	}
}

func TestLocateFindsOnlyWhatLiesWhollyInAnOpenFile(t *testing.T) {
	file, mapping := share(t, 3*page)
	Register(mapping[:2*page], int(file.Fd()), nil)
	for name, buffer := range map[string][]byte{"the heap": make([]byte, 1), "the end": mapping[page : 2*page+1], "the next page": mapping[2*page:]} {
		if ref, found := Locate(buffer); found || Read(self, ref, make([]byte, 1)) {
			t.Errorf("a buffer at %s was located", name)
		}
	}
	Unregister(mapping[:2*page])
	if _, found := Locate(mapping[:1]); found {
		t.Error("a buffer was located after Unregister")
	}
}

func TestReadRefusesARefThatLeadsElsewhere(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	check(t, unix.Mkfifo(fifo, 0o600))
	writerless, err := unix.Open(fifo, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0) // opening it again would block
	check(t, err)
	defer unix.Close(writerless)
	other, _ := share(t, page)
	for name, spoil := range map[string]func(*Ref){
		"another file":        func(r *Ref) { r.fd = int32(other.Fd()) },
		"a FIFO":              func(r *Ref) { r.fd = int32(writerless) },
		"a closed descriptor": func(r *Ref) { r.fd = math.MaxInt32 },
		"the file's end":      func(r *Ref) { r.offset++ },
		"a huge offset":       func(r *Ref) { r.offset = math.MaxUint64 },
	} {
		_, mapping := share(t, page)
		ref := locate(t, mapping)
		spoil(&ref)
		if Read(self, ref, make([]byte, page)) {
			t.Errorf("a Ref to %s was read", name)
		}
		DropClosed()
		if !arrives(locate(t, mapping), mapping) {
			t.Errorf("a Ref to %s has spoiled the file for good", name)
		}
	}
}

func TestReadFailsOnceABufferOfTheFileIsClosed(t *testing.T) {
	file, mapping := share(t, 3*page)
	closes := NewCloseCount(mapping)
	Register(mapping, int(file.Fd()), closes)
	closed, open := mapping[:page], mapping[page:2*page]
	before := locate(t, closed)
	if !arrives(before, closed) {
		t.Fatal("an open buffer did not arrive")
	}
	forget := mappings.SetBufferClosed(closed)
	defer forget()
	closes.Increment()
	if _, found := Locate(closed); found || arrives(before, closed) {
		t.Errorf("a closed buffer was located (%v) or read", found)
	}
	if !arrives(locate(t, open), open) {
		t.Error("the open buffer did not arrive")
	}
	closes.own.Store(math.MaxUint32)
	closes.Increment()
	if locate(t, open).closes == 0 {
		t.Error("the count has wrapped to 0, which Read does not check")
	}
}

func TestReadSurvivesATruncatedFile(t *testing.T) {
	file, mapping := share(t, 2*page)
	ref, into := locate(t, mapping), make([]byte, 2*page)
	whole := Read(self, ref, into)
	check(t, file.Truncate(int64(page)))
	if !whole || Read(self, ref, into) {
		t.Errorf("Read gave %v for the whole file, and true for half of it", whole)
	}
}

func TestDroppingAFileWaitsForItsReaders(t *testing.T) {
	_, mapping := share(t, 256*size.KiB)
	ref := locate(t, mapping)
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			got := make([]byte, len(mapping))
			for range 100 {
				if Read(self, ref, got) && !bytes.Equal(got, mapping) {
					t.Error("Read gave other bytes")
				}
				peerFiles.drop(ref.file)
			}
		})
	}
	readers.Wait()
	if count := cachedMappings(t); count != 0 || peerFiles.bytes != 0 {
		t.Errorf("%d mappings and %d bytes remain", count, peerFiles.bytes)
	}
}

func TestTheCacheLetsGoOfClosedFiles(t *testing.T) {
	_, unregistered := share(t, page)
	closed, mapping := share(t, page)
	_, open := share(t, page)
	for _, buffer := range [][]byte{unregistered, mapping, open} {
		arrives(locate(t, buffer), buffer)
	}
	Unregister(unregistered)
	if count := cachedMappings(t); count != 2 {
		t.Errorf("%d of 3 mappings remain after one Unregister", count)
	}
	check(t, closed.Close())
	for deadline := time.Now().Add(time.Minute); cachedMappings(t) != 1; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d mappings remain; want that of the open file", cachedMappings(t))
		}
	}
}

func TestTheCacheIsBoundedAndHoldsNoDescriptor(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	before := descriptors()
	for range maxPeerFiles + 10 {
		file, mapping := share(t, page)
		if !arrives(locate(t, mapping), mapping) {
			t.Fatal("a buffer did not arrive")
		}
		check(t, file.Close())
	}
	if count, added := cachedMappings(t), descriptors()-before; count > maxPeerFiles || added > 0 {
		t.Errorf("the cache has %d mappings and %d descriptors", count, added)
	}
}

func BenchmarkLocateAndRead(b *testing.B) {
	for _, length := range []int{64, 64 * size.KiB, 4 * size.MiB} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			_, mapping := share(b, 4*size.MiB)
			into := make([]byte, length)
			b.SetBytes(int64(length))
			for b.Loop() {
				ref, _ := Locate(mapping[:length])
				Read(self, ref, into)
			}
		})
	}
}
