package image

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
)

var (
	seeds  = flag.Int("seeds", 100, "how many random types and values to try")
	reader = flag.String("reader", "", "check the images that this JSON describes, which are the descriptors from 3 on")
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// makeImage copies the value at root into a new file, and returns that with its mapping.
func makeImage(t testing.TB, root reflect.Value) (*os.File, []byte, Header) {
	t.Helper()
	copier, err := Measure(t.Context(), root, InPlace{})
	check(t, err)
	file, err := mappings.CreateMemfd("image", 0)
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	check(t, mappings.FixSize(file, copier.Bytes()))
	memory, err := mappings.MapAt(mappings.RandomAddress(copier.Bytes()), int(file.Fd()), copier.Bytes(), unix.PROT_READ|unix.PROT_WRITE)
	check(t, err)
	t.Cleanup(func() { mappings.Unmap(memory) })
	header, err := copier.CopyTo(t.Context(), memory)
	check(t, err)
	return file, memory, header
}

func copyOf[T any](t testing.TB, value T) (T, Header) {
	t.Helper()
	_, memory, header := makeImage(t, reflect.ValueOf(&value))
	return Root[T](memory, header), header
}

// collectOften keeps the garbage collector running until the test ends.
func collectOften(t *testing.T) {
	go func(ctx context.Context) {
		for ctx.Err() == nil {
			runtime.GC()
			time.Sleep(time.Millisecond)
		}
	}(t.Context())
}

type storedImage struct {
	Seed   uint64
	Header Header
}

func TestRandomValuesAreEqualInAnotherProcess(t *testing.T) {
	if *reader != "" {
		checkStoredImages(t)
		return
	}
	const batch = 100
	for first := 0; first < *seeds; first += batch {
		t.Run(fmt.Sprint("seeds from ", first), func(t *testing.T) {
			collectOften(t)
			var images []storedImage
			var files []*os.File
			for seed := uint64(first); seed < uint64(first+batch); seed++ {
				file, _, header := makeImage(t, randomValue(seed))
				images, files = append(images, storedImage{seed, header}), append(files, file)
			}
			described, _ := json.Marshal(images)
			child := exec.Command(os.Args[0], "-test.run=^TestRandomValuesAreEqualInAnotherProcess$", "-test.v", "-reader", string(described))
			child.ExtraFiles = files
			if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), fmt.Sprint(batch, " are equal")) {
				t.Errorf("%v: %s", err, output)
			}
		})
	}
}

// checkStoredImages reads every second image at its own address, and the others with that address taken.
func checkStoredImages(t *testing.T) {
	collectOften(t)
	var images []storedImage
	check(t, json.Unmarshal([]byte(*reader), &images))
	for i, stored := range images {
		fd, h := 3+i, stored.Header
		memory, err := mappings.MapAt(uintptr(h.Base), fd, h.Bytes(), unix.PROT_READ)
		if i%2 == 1 || errors.Is(err, unix.EEXIST) {
			if err == nil {
				check(t, mappings.MakeInaccessible(memory))
			}
			memory, err = mappings.MapAligned(fd, (h.Bytes()+os.Getpagesize()-1)&-os.Getpagesize(), unix.PROT_READ)
			check(t, err)
			err = mappings.EditPrivately(memory, fd, 0, func() { h.Relocate(memory) })
		}
		check(t, err)
		want := randomValue(stored.Seed)
		got := reflect.NewAt(want.Type().Elem(), unsafe.Pointer(&memory[h.Root]))
		if !reflect.DeepEqual(got.Interface(), want.Interface()) {
			t.Fatalf("seed %d: the values differ", stored.Seed)
		}
		a := aliasChecker{memory: memory, places: map[uintptr]uintptr{}, seen: map[variable]bool{}}
		if err := a.check(want.Elem(), got.Elem()); err != nil {
			t.Fatalf("seed %d: %v", stored.Seed, err)
		}
	}
	t.Log(len(images), "are equal")
}

// aliasChecker checks that each address of a value has one place in its image, which DeepEqual does not.
type aliasChecker struct {
	memory []byte
	places map[uintptr]uintptr
	seen   map[variable]bool
}

type variable struct {
	address uintptr
	t       reflect.Type
}

func (a *aliasChecker) checkPlace(original, copied uintptr) error {
	if earlier, found := a.places[original]; found && earlier != copied || copied-elem.Address(a.memory) >= uintptr(len(a.memory)) {
		return fmt.Errorf("address %#x was copied to %#x and to %#x, for an image at %p", original, earlier, copied, a.memory)
	}
	a.places[original] = copied
	return nil
}

func (a *aliasChecker) check(want, got reflect.Value) error {
	if want.Type().Size() == 0 {
		return nil
	}
	err := a.checkPlace(want.UnsafeAddr(), got.UnsafeAddr())
	if a.seen[variable{want.UnsafeAddr(), want.Type()}] || err != nil {
		return err
	}
	a.seen[variable{want.UnsafeAddr(), want.Type()}] = true
	switch want.Kind() {
	case reflect.Struct:
		for i := 0; i < want.NumField() && err == nil; i++ {
			err = a.check(want.Field(i), got.Field(i))
		}
	case reflect.Array, reflect.Slice:
		if got.Cap() != got.Len() {
			return errors.New("a slice has spare capacity")
		}
		for i := 0; i < want.Len() && err == nil; i++ {
			err = a.check(want.Index(i), got.Index(i))
		}
	case reflect.Pointer:
		if !want.IsNil() {
			err = a.check(want.Elem(), got.Elem())
		}
	case reflect.String:
		if last := uintptr(want.Len() - 1); want.Len() > 0 {
			err = a.checkPlace(want.Pointer()+last, got.Pointer()+last)
		}
	}
	return err
}

func TestALongListNeedsNoDeepStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	const length = 300_000
	var list *Node
	for i := range length {
		list = &Node{Number: int16(i), Next: list}
	}
	copied, _ := copyOf(t, list)
	for i := length - 1; i >= 0; i-- {
		if copied.Number != int16(i) {
			t.Fatalf("node %d holds %d", i, copied.Number)
		}
		copied = copied.Next
	}
}

// If each of these slices were copied or scanned whole, the test would take hours.
func TestOverlappingSlicesAreCopiedOnce(t *testing.T) {
	const length = 200_000
	type suffixes struct {
		Text  []string
		Words [][]string
	}
	text, words := strings.Repeat("0123456789", length/10), strings.Split(strings.Repeat("0123456789", length/10), "")
	var value suffixes
	for i := range length {
		value.Text, value.Words = append(value.Text, text[i:]), append(value.Words, words[(length-i)/2:][:i])
	}
	copied, header := copyOf(t, value)
	if copied.Text[77] != text[77:] || !reflect.DeepEqual(copied.Words[length-1], words[:length-1]) {
		t.Error("the copy differs")
	}
	if header.Bytes() > length*64 {
		t.Errorf("the image has %d bytes", header.Bytes())
	}
}

func TestOnlyWhatTheValueReachesIsCopied(t *testing.T) {
	large := make([]byte, 1<<20)
	type parts struct {
		Bytes  []byte
		Number *byte
	}
	_, header := copyOf(t, parts{large[8:16], &large[4096]})
	if header.PointersStart != 16 || header.PointersEnd != 16+32 {
		t.Errorf("got %+v; want two words without pointers, and then the struct", header)
	}
}
