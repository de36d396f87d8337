package sharedbuf

import (
	"fmt"
	"maps"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/mappings"
)

const (
	// maxPeerFiles allows a few files for each of a node's ranks, and is far below vm.max_map_count.
	maxPeerFiles = 1024
	// checkInterval is how long a mapping may keep a file alive that its owner has closed, or whose owner has died.
	checkInterval = 500 * time.Millisecond
)

// peerFile is a read-only mapping of another process's file. It holds no descriptor, and never changes.
type peerFile struct {
	path    string // of the owner's descriptor, in /proc
	mapping []byte // nil if the file could not be mapped, which is tried again after checkInterval
}

// cache holds the files that Read has mapped, with random replacement. Only the cache unmaps them, so neither the owner nor
// a goroutine that closes a window can make a copy fault.
type cache struct {
	mu       sync.RWMutex // guards the fields below; held for reading during a copy
	files    map[uint64]peerFile
	bytes    uint64 // of all mappings
	checking bool   // a timer will call check
}

var peerFiles = cache{files: map[uint64]peerFile{}}

func (c *cache) read(ref Ref, into []byte) (copied, cached bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	file, cached := c.files[ref.file]
	return copyFrom(file.mapping, ref, into), cached
}

// add maps the file of a Ref, or records that it cannot.
func (c *cache) add(pid int, ref Ref) {
	maxBytes := mappings.SpareAddresses()
	file := peerFile{path: ref.path(pid)}
	file.mapping = mapFile(file.path, ref.file, maxBytes)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(ref.file) // another goroutine may have added it meanwhile
	c.bytes += uint64(len(file.mapping))
	for victim := range c.files {
		if len(c.files) < maxPeerFiles && c.bytes <= maxBytes {
			break
		}
		c.remove(victim)
	}
	c.files[ref.file] = file
	if !c.checking {
		c.checking = true
		time.AfterFunc(checkInterval, c.check)
	}
}

// OpenWritable opens the file of a Ref from another process for reading and writing. It returns nil if it cannot.
func OpenWritable(pid int, ref Ref) *os.File {
	path := ref.path(pid)
	fd, _ := openFile(path, ref.file, unix.O_RDWR)
	if fd < 0 {
		return nil
	}
	return os.NewFile(uintptr(fd), path)
}

func (r Ref) path(pid int) string { return fmt.Sprintf("/proc/%d/fd/%d", pid, r.fd) }

// openFile opens the file at a path if it has that id, and returns its size too. Otherwise it returns -1.
func openFile(path string, id uint64, access int) (fd int, bytes uint64) {
	// The path may lead to another file by now, or to another process if the owner is in another pid namespace. Opening a
	// device or a FIFO has side effects, so pin the file with O_PATH, identify it, and only then open it.
	pin, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, 0
	}
	defer unix.Close(pin)
	found, bytes := identify(pin, "")
	if found != id {
		return -1, 0
	}
	fd, err = unix.Open(fmt.Sprint("/proc/self/fd/", pin), access|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, 0
	}
	return fd, bytes
}

// mapFile maps the file at a path if it has that id and at most maxBytes, and otherwise returns nil.
func mapFile(path string, id, maxBytes uint64) []byte {
	fd, bytes := openFile(path, id, unix.O_RDONLY)
	if fd < 0 {
		return nil
	}
	defer unix.Close(fd)
	if bytes > maxBytes {
		return nil
	}
	page := os.Getpagesize()
	mapping, _ := mappings.MapAligned(fd, (int(bytes)+page-1)/page*page, unix.PROT_READ) // nil after an error
	return mapping
}

// remove unmaps a file, if the cache has it. The caller holds c.mu for writing.
func (c *cache) remove(id uint64) {
	mapping := c.files[id].mapping
	mappings.Unmap(mapping)
	c.bytes -= uint64(len(mapping))
	delete(c.files, id)
}

// drop is remove for a caller that does not hold c.mu. It waits for copies only if the cache has the file.
func (c *cache) drop(id uint64) {
	c.mu.RLock()
	_, cached := c.files[id]
	c.mu.RUnlock()
	if cached {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.remove(id)
	}
}

// check runs from a timer for as long as the cache holds anything.
func (c *cache) check() {
	DropClosed()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checking = len(c.files) > 0
	if c.checking {
		time.AfterFunc(checkInterval, c.check)
	}
}

// DropClosed unmaps at once the files that their owners no longer have open, so that the kernel can free them.
func DropClosed() {
	peerFiles.mu.RLock()
	files := maps.Clone(peerFiles.files)
	peerFiles.mu.RUnlock()
	for id, file := range files {
		if found, _ := identify(unix.AT_FDCWD, file.path); found != id || file.mapping == nil {
			peerFiles.drop(id)
		}
	}
}
