package shm

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// A named segment is a file, so it remains after the processes that hold it are killed. Two marks show whether a file
// is such a stale segment, and may be removed:
//
//   - The sticky bit, which otherwise means nothing on a file, shows that this package made it. No other file is ever removed.
//   - Every holder keeps a shared flock on the file. A process that gets an exclusive flock knows that the file is stale.
const (
	namedDir    = "/dev/shm"
	draftPrefix = ".onecopy-draft-"
	namedMode   = fs.ModeSticky | 0o600
	sealedMode  = fs.ModeSticky | 0o400
	openFlags   = unix.O_NOFOLLOW | unix.O_NONBLOCK
)

// A stale file looks busy while another process is removing it, so claim tries several times.
const (
	claimAttempts = 10
	claimPause    = 2 * time.Millisecond
)

var (
	errLive    = fmt.Errorf("%w and a running process holds it; choose another name", fs.ErrExist)
	errForeign = fmt.Errorf("%w and is another program's or user's; remove it or choose another name", fs.ErrExist)
)

// CreateNamed makes a segment that shm_open(3) finds by name: a file in /dev/shm that only this user can open.
// The last holder to close it removes it. If the name is in use the error is [fs.ErrExist]; a file whose holders
// were all killed is not in use.
func CreateNamed(name string, bytes int) (*Segment, error) {
	s, err := CreateDraft(bytes)
	if err != nil {
		return nil, err
	}
	if err := s.Publish(name); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// CreateDraft is [CreateNamed] for a segment that no reader may find before it is filled.
// Its file has a hidden, random name until [Segment.Publish].
func CreateDraft(bytes int) (*Segment, error) {
	if err := checkSize(bytes); err != nil {
		return nil, err
	}
	RemoveStale()
	file, err := createLocked()
	// Another process may take the new file for a stale one before it is locked.
	for errors.Is(err, errLive) || errors.Is(err, errUnlinked) {
		file, err = createLocked()
	}
	if err != nil {
		return nil, err
	}
	s := &Segment{file: file, size: bytes, named: true, path: file.Name()}
	if err := file.Truncate(int64(bytes)); err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("creating a segment of %s: %w", size.Format(bytes), err)
	}
	return s, nil
}

func createLocked() (*os.File, error) {
	path := filepath.Join(namedDir, draftPrefix+rand.Text())
	file, err := os.OpenFile(path, openFlags|os.O_RDWR|os.O_CREATE|os.O_EXCL, namedMode)
	if err != nil {
		return nil, err
	}
	if err := lock(file, unix.LOCK_SH); err != nil {
		_ = file.Close()
		_ = os.Remove(path)
		return nil, err
	}
	return file, nil
}

func (s *Segment) isDraft() bool { return strings.HasPrefix(filepath.Base(s.path), draftPrefix) }

// Publish gives a segment from [CreateDraft] its name. Call it before handing the segment to another process.
// If the name is in use the error is [fs.ErrExist], and the segment remains a draft.
func (s *Segment) Publish(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if !s.isDraft() {
		return errors.New("only a draft can be published")
	}
	return claim(name, func(path string) error {
		err := unix.Renameat2(unix.AT_FDCWD, s.path, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE)
		if errors.Is(err, fs.ErrExist) { // another process has just taken the name
			return errLive
		}
		if err == nil {
			s.path = path
		}
		return err
	})
}

// CheckName returns the error that [Segment.Publish] would give for a name now. Call it to fail before filling a draft.
func CheckName(name string) error { return claim(name, func(string) error { return nil }) }

// claim removes any stale file that has a name, and then calls take with the name's path.
func claim(name string, take func(path string) error) error {
	path, err := pathOf(name)
	if err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		err := removeIfStale(path)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = take(path)
		}
		if err == nil {
			return nil
		}
		if !errors.Is(err, errLive) || attempt == claimAttempts {
			return fmt.Errorf("creating %s: %w", path, err)
		}
		time.Sleep(claimPause)
	}
}

// Open opens a named segment, whether [CreateNamed] or another program made it.
// One whose holders were all killed counts as missing, since it may be half written.
// One that is sealed, or otherwise read-only, can only be mapped [ReadOnly].
func Open(name string) (*Segment, error) {
	path, err := pathOf(name)
	if err != nil {
		return nil, err
	}
	_ = removeIfStale(path) // any other file is opened below, which reports what is wrong with it
	access := os.O_RDWR
	info, err := os.Lstat(path)
	if err == nil && info.Mode()&0o200 == 0 {
		access = os.O_RDONLY
	}
	file, err := os.OpenFile(path, openFlags|access, 0)
	if err != nil {
		return nil, err
	}
	if err := lock(file, unix.LOCK_SH); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	return FromFile(file, path)
}

// StaleFile is a named segment whose holders were all killed.
type StaleFile struct {
	Path string
	// Bytes is the memory that it takes up.
	Bytes int64
	// Err says why [RemoveStale] could not remove it, if it could not.
	Err error
}

// RemoveStale removes this user's named segments whose holders were all killed, and returns them.
// It leaves every other file alone. [CreateNamed] does so by itself.
func RemoveStale() []StaleFile { return eachStale(os.Remove) }

// FindStale returns what [RemoveStale] would remove.
func FindStale() []StaleFile { return eachStale(func(string) error { return nil }) }

func eachStale(act func(path string) error) []StaleFile {
	var found []StaleFile
	entries, _ := os.ReadDir(namedDir) // if the directory cannot be read, nothing is found
	for _, entry := range entries {
		path := filepath.Join(namedDir, entry.Name())
		_ = ifStale(path, func(info fs.FileInfo) error { // fails for the files that are not stale
			const blockSize = 512
			found = append(found, StaleFile{path, info.Sys().(*syscall.Stat_t).Blocks * blockSize, act(path)})
			return nil
		})
	}
	return found
}

func removeIfStale(path string) error {
	return ifStale(path, func(fs.FileInfo) error { return os.Remove(path) })
}

// ifStale calls act if a file is stale, under an exclusive lock so that no process can become a holder meanwhile. For
// any other file it returns an error that says why the file is not stale.
func ifStale(path string, act func(fs.FileInfo) error) error {
	seen, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !madeHere(seen) {
		return errForeign
	}
	file, err := os.OpenFile(path, openFlags|os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) {
		return errLive
	}
	if err := lock(file, unix.LOCK_EX); err != nil {
		return err
	}
	return act(seen)
}

func madeHere(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid() && info.Mode().IsRegular() && info.Mode()&fs.ModeSticky != 0
}

var errUnlinked = fmt.Errorf("it has just been removed: %w", fs.ErrNotExist)

// lock takes a flock without waiting, and checks that the file has not been unlinked. No other process of ours unlinks
// a file while it is locked.
func lock(file *os.File, kind int) error {
	return fdpass.Control(file, func(fd int) error {
		if err := unix.Flock(fd, kind|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			return errLive
		} else if err != nil {
			return fmt.Errorf("locking %s: %w", file.Name(), err)
		}
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		if stat.Nlink == 0 {
			return errUnlinked
		}
		return nil
	})
}

func pathOf(name string) (string, error) {
	base := strings.TrimPrefix(name, "/")
	if base == "" || base == "." || base == ".." || len(base) > unix.NAME_MAX || strings.ContainsAny(base, "/\x00") {
		return "", fmt.Errorf("%q cannot name a segment: use 1 to %d bytes, with no slash after the first", name, unix.NAME_MAX)
	}
	return filepath.Join(namedDir, base), nil
}

// checkNamedSpace fails if /dev/shm cannot take that many more bytes.
func (s *Segment) checkNamedSpace(bytes int) error {
	var filesystem unix.Statfs_t
	if err := fdpass.Control(s.file, func(fd int) error { return unix.Fstatfs(fd, &filesystem) }); err != nil {
		return err
	}
	unlimited := filesystem.Blocks == 0
	if free := int(filesystem.Bavail) * int(filesystem.Bsize); !unlimited && free < bytes {
		return fmt.Errorf("a named segment wants %s, but %s has %s free; a segment without a name needs no room there: %w",
			size.Format(bytes), namedDir, size.Format(free), unix.ENOSPC)
	}
	return nil
}
