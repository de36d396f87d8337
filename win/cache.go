package win

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// cacheHeader starts a cache file, and the image follows it. Numbers are little-endian.
//
//	0       8          40     48     56              64            72         76
//	| Magic | Contents | Base | Root | PointersStart | PointersEnd | Checksum | image
type cacheHeader struct {
	Magic    [8]byte
	Contents [sha256.Size]byte // a digest of the format version, the type and the user's version
	Image    image.Header
	Checksum uint32 // CRC-32C of the header up to here, and of the image
}

const cacheHeaderBytes = 76

// cache is the file of a CacheFile option, for one type.
type cache struct {
	options   options
	expected  cacheHeader // its Magic and Contents
	rootBytes int
}

func cacheOf[T any](o options) cache {
	if o.PerNode { // the nodes' values may differ, and their file system may be the same
		o.CachePath += fmt.Sprint(".node", o.node.Index)
	}
	contents := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", image.FormatVersion, typeID[T](), o.CacheVersion))
	return cache{o, cacheHeader{Magic: [8]byte([]byte("onecopy\x00")), Contents: contents}, elem.Size[T]()}
}

func (h cacheHeader) encode() []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, h) // its size is fixed
	return encoded
}

func (h cacheHeader) checksum(imageBytes []byte) uint32 {
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(h.encode()[:cacheHeaderBytes-4], castagnoli), castagnoli, imageBytes)
}

var errNotCached = errors.New("the cache file does not hold the value")

// load copies the file's image into shared memory. A copy, unlike a mapping of the file, cannot change after it has been checked.
func (c cache) load(ctx context.Context, label string, mappers int) (*mappedImage, error) {
	file, info, err := openRegular(c.options.CachePath)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// An image holds pointers, so whoever can write the file can make this process read any of its memory.
	if int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode()&0o022 != 0 {
		return nil, errNotCached
	}
	var h cacheHeader
	if err := binary.Read(file, binary.LittleEndian, &h); err != nil {
		return nil, err
	}
	bytes := int(info.Size()) - cacheHeaderBytes
	if h.Magic != c.expected.Magic || h.Contents != c.expected.Contents || !h.Image.IsValid(c.rootBytes, bytes) || h.Image.Bytes() != bytes {
		return nil, errNotCached
	}
	return copyImage(ctx, label, h.Image, mappers, c.options, func(memory []byte) error {
		err := readAll(ctx, file, cacheHeaderBytes, memory)
		if err == nil && h.checksum(memory) != h.Checksum {
			return errNotCached
		}
		return err
	})
}

// remove removes the file, unless it is something other than a regular file.
func (c cache) remove() {
	if info, err := os.Stat(c.options.CachePath); err == nil && info.Mode().IsRegular() {
		_ = os.Remove(c.options.CachePath) // what fails this also fails the save, which warns
	}
}

// saveOrWarn saves an image that this process has made. A failure costs only a build at the next start, so it fails no call.
func (c cache) saveOrWarn(ctx context.Context, mapped *mappedImage) {
	h := c.expected
	h.Image = mapped.header
	h.Checksum = h.checksum(mapped.bytes())
	err := replaceFile(c.options.CachePath, func(w io.Writer) error {
		_, err := w.Write(h.encode())
		for part := range slices.Chunk(mapped.bytes(), 64*size.MiB) {
			if err = errors.Join(err, ctx.Err()); err != nil {
				break
			}
			_, err = w.Write(part)
		}
		return err
	})
	if err != nil {
		slog.Warn("onecopy: the value is shared, but its cache file could not be saved", "path", c.options.CachePath, "error", err)
	}
}

// replaceFile puts a new file at a path, atomically. It does not wait for the disk, since the checksum shows a file that a crash has cut.
func replaceFile(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type()&^fs.ModeSymlink != 0 {
		return errors.New("the path is a directory, a pipe or a device")
	}
	dir, draftPrefix := filepath.Dir(path), "."+filepath.Base(path)+".onecopy-draft-"
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	removeDrafts(dir, draftPrefix)
	draft := filepath.Join(dir, draftPrefix+rand.Text())
	defer func() { _ = os.Remove(draft) }()
	if err := writeDraft(draft, write); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// writeDraft creates a file. With O_TMPFILE it has no name until it is whole, so a kill leaves nothing. NFS and Lustre lack that flag.
func writeDraft(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(filepath.Dir(path), unix.O_TMPFILE|os.O_WRONLY, 0o600)
	unnamed := err == nil
	if !unnamed {
		file, err = os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	}
	if err != nil {
		return err
	}
	err = write(file)
	if err == nil && unnamed {
		err = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	}
	return errors.Join(err, file.Close())
}

// removeDrafts removes what writers that were killed have left. It spares a recent draft, whose writer may be on another node.
func removeDrafts(dir, prefix string) {
	const abandonedAfter = 10 * time.Minute
	entries, _ := os.ReadDir(dir) // if the directory cannot be read, nothing is found
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
