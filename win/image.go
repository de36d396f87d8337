package win

import (
	"context"
	"fmt"
	"os"
	"sync"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/sharedbuf"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// mappedImage is this process's mapping of the image of a shared value. The image's address can be mapped only once, so all
// users in the process share the mapping, as the ranks of commtest do.
type mappedImage struct {
	memory memory
	header image.Header // describes the file. If the mapping is not at its Base, the pages with pointers are private copies
	key    imageKey
	users  int // guarded by mappedImages.mu
}

// imageKey identifies an image, with the address that its pointers assume.
type imageKey struct{ file, base uint64 }

var mappedImages = struct {
	mu    sync.Mutex
	byKey map[imageKey]*mappedImage
	// attaching is held from the search for an image until it has been added, so that its users do not take its address from each other.
	attaching sync.Mutex
}{byKey: map[imageKey]*mappedImage{}}

// addressAttempts is how many random addresses are tried. One almost always does, since terabytes are free.
const addressAttempts = 8

// withImageAddresses returns the options for a mapping of an image at an address that other processes are likely to have free too.
// Preferred comes first, unless it is 0.
func (o options) withImageAddresses(preferred uint64, bytes int) options {
	o.addresses = nil
	if preferred != 0 && preferred%uint64(shm.HugePageSize) == 0 {
		o.addresses = append(o.addresses, uintptr(preferred))
	}
	for range addressAttempts {
		o.addresses = append(o.addresses, mappings.RandomAddress(bytes))
	}
	o.addresses = append(o.addresses, 0)
	return o
}

func keyOf(segment *shm.Segment, header image.Header) (key imageKey) {
	_ = fdpass.Control(segment.File(), func(fd int) error { // the file is open
		key = imageKey{sharedbuf.FileID(fd), header.Base}
		return nil
	})
	return key
}

// recordImage takes over the mapping of a complete image, with the caller as its only user.
func recordImage(m memory, header image.Header) *mappedImage {
	mapped := &mappedImage{memory: m, header: header, key: keyOf(m.segment, header), users: 1}
	mappings.SetReadOnlyAs(m.bytes, "a shared value", "Close or release")
	mappedImages.mu.Lock()
	defer mappedImages.mu.Unlock()
	mappedImages.byKey[mapped.key] = mapped
	return mapped
}

// useMapped adds a user to an image, or returns nil if the process has not mapped it.
func useMapped(key imageKey) *mappedImage {
	mappedImages.mu.Lock()
	defer mappedImages.mu.Unlock()
	mapped := mappedImages.byKey[key]
	if mapped != nil {
		mapped.users++
	}
	return mapped
}

// release ends one user's use. The image may be nil.
func (mapped *mappedImage) release() error {
	if mapped == nil {
		return nil
	}
	mappedImages.mu.Lock()
	mapped.users--
	unused := mapped.users == 0
	if unused {
		delete(mappedImages.byKey, mapped.key)
	}
	mappedImages.mu.Unlock()
	if !unused {
		return nil
	}
	return mapped.memory.close()
}

func (mapped *mappedImage) file() *os.File { return mapped.memory.segment.File() }

// bytes returns the image, without the padding of its segment.
func (mapped *mappedImage) bytes() []byte { return mapped.memory.bytes[:mapped.header.Bytes()] }

// copyImage makes a writable image from the bytes of another, which fill supplies. It relocates them if their address is taken.
func copyImage(ctx context.Context, label string, header image.Header, mappers int, o options, fill func([]byte) error) (*mappedImage, error) {
	m, _, err := createReserved(ctx, label, header.Bytes(), mappers, o.withImageAddresses(header.Base, header.Bytes()))
	if err != nil {
		return nil, err
	}
	if err := fill(m.bytes[:header.Bytes()]); err != nil {
		_ = m.close()
		return nil, err
	}
	header.Relocate(m.bytes)
	return recordImage(m, header), nil
}

// moved relocates an image that is not sealed yet to another address, and returns the new mapping. The old one is useless afterwards.
func (mapped *mappedImage) moved(o options) (*mappedImage, error) {
	m, err := mapAgain(mapped.file(), o.withImageAddresses(0, len(mapped.memory.bytes)))
	if err != nil {
		return nil, err
	}
	header := mapped.header
	header.Relocate(m.bytes)
	return recordImage(m, header), nil
}

// attachImage maps an image that another process has made. It takes ownership of the segment, even if it fails.
// If the image's address is taken, it fails with fs.ErrExist, unless it may relocate the pointers for this process alone.
func attachImage(segment *shm.Segment, header image.Header, mayRelocate bool, o options) (*mappedImage, error) {
	mappedImages.attaching.Lock()
	defer mappedImages.attaching.Unlock()
	if mapped := useMapped(keyOf(segment, header)); mapped != nil {
		_ = segment.Close()
		return mapped, nil
	}
	o.addresses = []uintptr{uintptr(header.Base)}
	if mayRelocate {
		o.addresses = append(o.addresses, 0)
	}
	m, err := mapMemory(segment, shm.ReadOnly, o)
	if err != nil {
		return nil, err
	}
	if err := relocatePrivately(m, header); err != nil {
		_ = m.close()
		return nil, fmt.Errorf("its address is taken in this process, and copying its pointers failed: %w", err)
	}
	gclimit.Start() // attaching takes no memory, so the collector's limit need not change at once
	return recordImage(m, header), nil
}

// attachFile is attachImage for a process that cannot have the image moved.
func attachFile(file *os.File, header image.Header, o options) (*mappedImage, error) {
	segment, err := shm.FromFile(file, "")
	if err != nil {
		return nil, err
	}
	return attachImage(segment, header, true, o)
}

// relocatePrivately makes the pointers of a read-only image right for its mapping, in private copies of the pages that hold them.
func relocatePrivately(m memory, header image.Header) error {
	if header.IsAt(m.bytes) || header.PointersStart == header.PointersEnd {
		return nil
	}
	start := int(header.PointersStart) &^ (os.Getpagesize() - 1)
	pages := m.bytes[start:header.PointersEnd]
	if err := m.segment.CheckRoom(len(pages)); err != nil {
		return err
	}
	return fdpass.Control(m.segment.File(), func(fd int) error {
		return mappings.EditPrivately(pages, fd, start, func() { header.Relocate(m.bytes) })
	})
}
