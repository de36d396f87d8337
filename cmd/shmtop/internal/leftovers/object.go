package leftovers

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/record"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
)

const (
	sharedDir = "/dev/shm"
	// maxListed and maxDepth bound the work that one user's files can cause.
	maxListed = 20_000
	maxDepth  = 32
	blockSize = 512 // the unit of st_blocks
)

// objectID identifies a file by its device and inode, or a System V segment by its id alone.
type objectID struct{ device, inode uint64 }

// idOf returns the id of a segment in a sample. It reports false for one that ends with its last holder.
func idOf(segment accounting.Segment) (objectID, bool) {
	if segment.Kind == accounting.SysV {
		return objectID{inode: segment.Inode}, true
	}
	return objectID{segment.Device, segment.Inode}, segment.Kind == accounting.Tmpfs && !strings.HasSuffix(segment.Name, " (deleted)")
}

// object is a file in /dev/shm or a System V segment, as it is now.
type object struct {
	record.Leftover
	id  objectID
	uid int
	// mode is the type and permissions of a file.
	mode uint16
	// hasBirthTime is false if Created is only the time of the last change, as for a file before Linux 5.18.
	hasBirthTime bool
	// newDirectory is the highest directory above a file that its user created during the run, if there is one.
	newDirectory string
	// creator is the pid that created a System V segment, and attached is the number of its mappings.
	creator, attached int
}

func (o object) is(fileType uint16) bool { return o.mode&unix.S_IFMT == fileType }

func largestFirst(a, b object) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Path, b.Path), cmp.Compare(a.id.inode, b.id.inode))
}

// statAt describes an entry of a directory, without following a link. An empty name means the directory itself.
func statAt(dir *os.File, name string) (object, error) {
	var stat unix.Statx_t
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH | unix.AT_STATX_DONT_SYNC
	err := unix.Statx(int(dir.Fd()), name, flags, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	found := object{
		id: objectID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}, uid: int(stat.Uid), mode: stat.Mode,
		hasBirthTime: stat.Mask&unix.STATX_BTIME != 0,
	}
	if !found.hasBirthTime {
		stat.Btime = stat.Ctime
	}
	found.Leftover = record.Leftover{
		Path: path.Join(dir.Name(), name), Inode: stat.Ino, Bytes: int64(stat.Blocks) * blockSize,
		Created: time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), Modified: time.Unix(stat.Mtime.Sec, int64(stat.Mtime.Nsec)),
	}
	return found, err
}

// openDirAt opens a subdirectory. Unlike os.Root, it refuses even a link that stays within the parent.
func openDirAt(parent *os.File, name string) (*os.File, error) {
	full := path.Join(parent.Name(), name)
	fd, err := unix.Openat(int(parent.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: full, Err: err}
	}
	return os.NewFile(uintptr(fd), full), nil
}

// fileLister lists the regular files that one user has created since a given time.
type fileLister struct {
	uid     int
	since   time.Time
	device  uint64
	entries int
	files   []object
}

// listFiles returns the files below top that a user has created since a given time. It leaves out what it cannot read.
func listFiles(top string, uid int, since time.Time) []object {
	dir, err := os.Open(top)
	if err != nil {
		return nil
	}
	defer dir.Close()
	info, _ := statAt(dir, "") // after a failure, no entry has the same device
	lister := fileLister{uid: uid, since: since, device: info.id.device}
	lister.walk(dir, "", 0)
	return lister.files
}

func (l *fileLister) walk(dir *os.File, newDirectory string, depth int) {
	if l.entries >= maxListed || depth > maxDepth {
		return
	}
	names, _ := dir.Readdirnames(maxListed - l.entries) // none if the directory is empty or has gone
	l.entries += len(names)
	for _, name := range names {
		entry, err := statAt(dir, name)
		if err != nil || entry.id.device != l.device {
			continue
		}
		isOwn := entry.uid == l.uid
		isNew := isOwn && !entry.Created.Before(l.since)
		entry.newDirectory = newDirectory
		switch {
		case entry.is(unix.S_IFREG) && isNew:
			l.files = append(l.files, entry)
		case entry.is(unix.S_IFDIR) && (isOwn || entry.mode&(unix.S_IWGRP|unix.S_IWOTH) != 0):
			if newDirectory == "" && isNew && entry.hasBirthTime {
				entry.newDirectory = entry.Path
			}
			below, err := openDirAt(dir, name)
			if err == nil {
				l.walk(below, entry.newDirectory, depth+1)
				_ = below.Close()
			}
		}
	}
}

// listSysV returns the System V segments of this IPC namespace, but not those that are already marked for removal.
func listSysV() []object {
	const idColumn, modeColumn, creatorColumn, attachedColumn, uidColumn = 1, 2, 4, 6, 7
	const lastAttachColumn, changedColumn, residentColumn, swapColumn = 11, 13, 14, 15
	const markedForRemoval = 0o1000              // SHM_DEST
	table, _ := os.ReadFile("/proc/sysvipc/shm") // absent if the kernel has no System V IPC
	var segments []object
	for line := range strings.Lines(string(table)) {
		columns := strings.Fields(line)
		if len(columns) <= swapColumn {
			continue
		}
		mode, err := strconv.ParseUint(columns[modeColumn], 8, 32)
		if err != nil || mode&markedForRemoval != 0 { // the heading has no number
			continue
		}
		number := func(column int) int64 { return int64(procfile.LeadingNumber([]byte(columns[column]))) }
		segments = append(segments, object{
			Leftover: record.Leftover{
				SysVID: new(int(number(idColumn))), Created: time.Unix(number(changedColumn), 0),
				Modified: time.Unix(number(lastAttachColumn), 0), Bytes: number(residentColumn) + number(swapColumn),
			},
			id: objectID{inode: uint64(number(idColumn))}, uid: int(number(uidColumn)),
			creator: int(number(creatorColumn)), attached: int(number(attachedColumn)),
		})
	}
	return segments
}
