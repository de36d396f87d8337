package leftovers

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
)

// keptError says why a leftover must stay. It is not a failure.
type keptError string

func (e keptError) Error() string { return string(e) }

const (
	errHeld     keptError = "a process holds it"
	errReplaced keptError = "it is not the one that the job left"
	errWritten  keptError = "it has been written since the job ended"
	errAttached keptError = "it has been attached since the job ended"
	errRerouted keptError = "its path now leads through a link or another mount"
)

// remover removes the leftovers of one user.
type remover struct {
	dir    string
	uid    int
	dryRun bool
}

// remove removes a leftover. The error is a [keptError] if the leftover must stay, and fs.ErrNotExist if it has gone.
func (r remover) remove(left record.Leftover) error {
	if left.SysVID != nil {
		return r.removeSegment(left)
	}
	return r.removeFile(left)
}

// check returns an error unless an object is the recorded one, as the job left it.
func (r remover) check(now object, left record.Leftover) error {
	switch {
	case now.uid != r.uid || now.Inode != left.Inode || !now.Created.Equal(left.Created):
		return errReplaced
	case now.SysVID == nil && !now.is(unix.S_IFREG):
		return errReplaced
	case now.attached > 0:
		return errHeld
	case now.SysVID != nil && !now.Modified.Equal(left.Modified):
		return errAttached
	case !now.Modified.Equal(left.Modified):
		return errWritten
	}
	return nil
}

// removeSegment cannot lock a segment. A process that attaches after the check keeps the memory until it detaches.
func (r remover) removeSegment(left record.Leftover) error {
	segments := listSysV()
	i := slices.IndexFunc(segments, func(s object) bool { return *s.SysVID == *left.SysVID })
	if i < 0 {
		return fs.ErrNotExist
	}
	if err := r.check(segments[i], left); err != nil || r.dryRun {
		return err
	}
	_, err := unix.SysvShmCtl(*left.SysVID, unix.IPC_RMID, nil)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EIDRM) {
		return fs.ErrNotExist
	}
	return err
}

func (r remover) removeFile(left record.Leftover) error {
	dir, err := openParent(r.dir, left.Path)
	if err != nil {
		return err
	}
	defer dir.Close()
	name := path.Base(left.Path)
	if err := r.checkAt(dir, name, left); err != nil { // before the open, which could have effects on a pipe or a device
		return err
	}
	file, err := openUnheld(dir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	// The name may have been given to another file before or after the open.
	if err := r.checkAt(file, "", left); err != nil {
		return err
	}
	if err := r.checkAt(dir, name, left); err != nil || r.dryRun {
		return err
	}
	return unix.Unlinkat(int(dir.Fd()), name, 0)
}

func (r remover) checkAt(dir *os.File, name string, left record.Leftover) error {
	now, err := statAt(dir, name)
	if err != nil {
		return err
	}
	return r.check(now, left)
}

// openUnheld opens a file and takes a write lease on it. The kernel grants that only if no other process has the file
// open or mapped, even one that the caller cannot see, and makes later opens wait until the file is closed.
func openUnheld(dir *os.File, name string) (*os.File, error) {
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_WRLCK)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		_ = unix.Close(fd) // nothing was written
	}
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil, errHeld
	case errors.Is(err, unix.EINVAL):
		return nil, errors.New("cannot tell whether a process holds it, because fs.leases-enable is 0")
	}
	return nil, err
}

// openParent opens the directory of a file below top. It follows no link and enters no other mount.
func openParent(top, file string) (*os.File, error) {
	below, isBelow := strings.CutPrefix(file, top+"/")
	if !isBelow || !filepath.IsLocal(below) || path.Clean(file) != file {
		return nil, fmt.Errorf("it is not in %s", top)
	}
	dir, err := os.Open(top)
	if err != nil {
		return nil, err
	}
	root, _ := statAt(dir, "") // after a failure, no subdirectory has the same device
	names := strings.Split(below, "/")
	for _, name := range names[:len(names)-1] {
		next, err := openDirAt(dir, name)
		_ = dir.Close()
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return nil, errRerouted
		}
		if err != nil {
			return nil, err
		}
		dir = next
		if entered, _ := statAt(dir, ""); entered.id.device != root.id.device {
			_ = dir.Close()
			return nil, errRerouted
		}
	}
	return dir, nil
}
