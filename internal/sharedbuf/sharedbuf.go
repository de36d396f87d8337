// Package sharedbuf lets a process copy from the shared memory of another process on its node, with no system call.
//
// The sender finds a buffer by its address ([Locate]), and passes the [Ref] to the receiver, which copies from a mapping
// of its own ([Read]). The receiver opens the file through /proc/PID/fd. That needs no help from the sender, which may be
// stopped, and neither Yama nor the usual seccomp profiles forbid it. The package is safe for concurrent use.
package sharedbuf

import (
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/mappings"
)

// Ref tells another process where a buffer lies. It has 24 bytes and no pointer, so it can be put in shared memory.
// The zero Ref refers to nothing.
type Ref struct {
	file   uint64 // see identify
	offset uint64
	fd     int32  // in the sender
	closes uint32 // the file's count of closes at the time of Locate, or 0 if it has no such count
}

// Register lets Locate find buffers in a mapping of a whole file. The descriptor must stay open until Unregister.
// Closes is nil, unless parts of the file are freed while the file stays open: see [CloseCount].
func Register(mapping []byte, fd int, closes *CloseCount) {
	id := FileID(fd)
	if id == 0 {
		return
	}
	file := mappings.File{ID: id, FD: int32(fd)}
	if closes != nil {
		file.Closes = &closes.own
	}
	mappings.SetShared(mapping, file)
}

// Unregister undoes Register. It also drops the mapping that Read may have made of the same file, which would keep the
// memory from being freed.
func Unregister(mapping []byte) {
	if file, _ := mappings.FileOf(mapping); file != nil {
		mappings.SetUnshared(mapping)
		peerFiles.drop(file.ID)
	}
}

// Locate returns the Ref of a buffer that lies wholly in an open segment, window, table or buffer from comm.Alloc.
func Locate(buffer []byte) (Ref, bool) {
	file, offset := mappings.FileOf(buffer)
	if file == nil {
		return Ref{}, false
	}
	ref := Ref{file: file.ID, offset: offset, fd: file.FD}
	if file.Closes != nil {
		// The count is read first. So a Close that IsClosed does not show yet will invalidate the Ref.
		ref.closes = file.Closes.Load()
		if mappings.IsClosed(buffer) {
			return Ref{}, false
		}
	}
	return ref, true
}

// Add returns the Ref of the byte that lies so many bytes further into the buffer.
func (r Ref) Add(bytes int) Ref {
	r.offset += uint64(bytes)
	return r
}

// FileID returns a number that tells an open file in memory from all others on the node.
func FileID(fd int) uint64 {
	id, _ := identify(fd, "")
	return id
}

// identify returns a number that tells a file from all others on the node, and the file's size. The number is 0 for
// anything but a regular file in memory. An empty path means the descriptor itself.
func identify(fd int, path string) (id, bytes uint64) {
	// AT_STATX_DONT_SYNC keeps a descriptor that now leads to a dead network mount from stalling the caller.
	var stat unix.Statx_t
	err := unix.Statx(fd, path, unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_SIZE, &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Dev_major != 0 {
		return 0, 0
	}
	const inodeBits = 44 // a minor device number has the other 20
	return uint64(stat.Dev_minor)<<inodeBits ^ stat.Ino, stat.Size
}
