package accounting

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
)

const (
	deletedSuffix = " (deleted)"
	memfdPrefix   = "/memfd:"
	blockSize     = 512 // the unit of st_blocks
)

// isDiskless reports whether a device number is an anonymous one (major 0), which the kernel gives to file systems
// without a disk.
func isDiskless(device uint64) bool { return device != 0 && unix.Major(device) == 0 }

// identify returns the segment behind a file that a process maps or has open. It reports false for any other file.
func (r *reader) identify(p *process, path string, device, inode uint64) (SegmentID, bool) {
	if !isDiskless(device) {
		return SegmentID{}, false
	}
	// The kernel keeps most kinds of segment on internal mounts, where only the file's name tells the kind.
	id := SegmentID{Device: device, Inode: inode, Kind: r.mountedKind(p, device)}
	name, deleted := strings.CutSuffix(path, deletedSuffix)
	switch {
	case id.Kind != "":
	case deleted && strings.HasPrefix(name, memfdPrefix):
		id.Kind = Memfd
	case deleted && strings.HasPrefix(name, "/SYSV"):
		id.Kind = SysV
		id.Namespace, _ = os.Readlink(r.path(p, "ns/ipc")) // absent if the kernel has no IPC namespaces
	case deleted && name == "/dev/zero", strings.HasPrefix(name, "[anon_shmem:"):
		id.Kind = Anonymous
	case deleted && name == "/anon_hugepage":
		id.Kind = Hugetlb
	}
	return id, id.Kind != ""
}

// mountedKind returns the kind of the files on a device, or "" if it is not a mounted memory file system.
func (r *reader) mountedKind(p *process, device uint64) SegmentKind {
	if _, known := r.deviceKinds[unix.Minor(device)]; !known && r.lastMounts != p {
		r.lastMounts = p
		r.readMounts(p)
	}
	return r.deviceKinds[unix.Minor(device)]
}

// readMounts adds a process's mounts to deviceKinds, unless another process with the same view has been read.
func (r *reader) readMounts(p *process) {
	namespace, _ := os.Readlink(r.path(p, "ns/mnt"))
	root, _ := os.Readlink(r.path(p, "root")) // a process is shown only the mounts below its root
	if r.mountNamespaces[namespace+root] {
		return
	}
	mounts, err := r.fs.GetProcMounts(p.thread)
	if err != nil {
		p.noteFailure(err)
		return
	}
	r.mountNamespaces[namespace+root] = true
	for _, mount := range mounts {
		if minor, diskless := strings.CutPrefix(mount.MajorMinorVer, "0:"); diskless {
			r.deviceKinds[uint32(procfile.LeadingNumber([]byte(minor)))] = memoryFileSystems[mount.FSType]
		}
	}
}

var memoryFileSystems = map[string]SegmentKind{"tmpfs": Tmpfs, "hugetlbfs": Hugetlb}

// segmentName returns what a user would call a segment.
func segmentName(id SegmentID, path string) string {
	name := strings.TrimSuffix(path, deletedSuffix)
	switch id.Kind {
	case Memfd:
		return strings.TrimPrefix(name, memfdPrefix)
	case SysV:
		return fmt.Sprintf("shmid %d", id.Inode)
	case Tmpfs:
		return path
	default:
		return name
	}
}

// mappedSegment returns the segment behind a mapping, if any. It also tries to store the segment's size in r.sizes.
func (r *reader) mappedSegment(p *process, m *mapping) (SegmentID, bool) {
	id, ok := r.identify(p, m.name, m.device, m.inode)
	// Private hugetlb memory is also backed by a file. It counts as a segment only once a fork shares its pages.
	if !ok || id.Kind == Hugetlb && !m.shared && m.sharedHugetlb == 0 {
		return id, false
	}
	if _, known := r.sizes[id]; known || id.Kind == SysV && r.sizeSysV(id) {
		return id, true
	}
	// Only a privileged user may follow map_files. Others need the file's name, or a descriptor.
	paths := []string{fmt.Sprintf("map_files/%x-%x", m.start, m.start+uint64(m.length))}
	if !strings.HasSuffix(m.name, deletedSuffix) {
		paths = append(paths, "root"+m.name)
	}
	for _, path := range paths {
		if file, ok := statFile(r.path(p, path)); ok && file.device == id.Device && file.inode == id.Inode {
			if file.regular() { // a container's /dev is a tmpfs, but its devices are not segments
				r.sizes[id] = r.sizeOf(file)
			}
			return id, file.regular()
		}
	}
	return id, true
}

// readDescriptors finds the segments, sockets and pipes that a process holds open.
func (r *reader) readDescriptors(p *process) error {
	descriptors, err := r.numberedEntries(r.path(p, "fd"))
	if err != nil {
		return err
	}
	for _, descriptor := range descriptors {
		path := r.path(p, "fd/"+strconv.Itoa(descriptor))
		file, ok := statFile(path)
		switch file.kind {
		case unix.S_IFSOCK:
			p.sockets = append(p.sockets, file.inode)
		case unix.S_IFIFO:
			p.pipes = append(p.pipes, file.inode)
		}
		if !ok || !file.regular() || !isDiskless(file.device) {
			continue
		}
		target, err := os.Readlink(path)
		if err != nil || !strings.HasPrefix(target, "/") { // closed meanwhile, or an anonymous inode such as an eventfd
			continue
		}
		if id, ok := r.identify(p, target, file.device, file.inode); ok {
			// The mode of a descriptor's link says how it was opened.
			var link unix.Stat_t
			writable := id.Kind == Tmpfs && unix.Lstat(path, &link) == nil && link.Mode&unix.S_IWUSR != 0
			p.Holdings = append(p.Holdings, Holding{Segment: id, Name: segmentName(id, target), writable: writable})
			if _, known := r.sizes[id]; !known {
				r.sizes[id] = r.sizeOf(file)
			}
		}
	}
	return nil
}

// fileInfo is what statx says about a file.
type fileInfo struct {
	path             string
	device, inode    uint64
	kind             uint16 // such as S_IFREG
	allocated        int64
	uid              int
	created, changed time.Time
}

func (f fileInfo) regular() bool { return f.kind == unix.S_IFREG }

// statFile calls statx with AT_STATX_DONT_SYNC, so that a file on a dead network mount cannot stall the scan.
func statFile(path string) (fileInfo, bool) {
	var stat unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_INO | unix.STATX_BLOCKS | unix.STATX_UID | unix.STATX_CTIME | unix.STATX_BTIME
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, wanted, &stat)
	if stat.Mask&unix.STATX_BTIME == 0 { // tmpfs has no birth time before Linux 5.18
		stat.Btime = stat.Ctime
	}
	return fileInfo{
		path: path, device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), inode: stat.Ino,
		kind: stat.Mode & unix.S_IFMT, allocated: int64(stat.Blocks) * blockSize, uid: int(stat.Uid),
		created: time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), changed: time.Unix(stat.Ctime.Sec, int64(stat.Ctime.Nsec)),
	}, err == nil
}

func (r *reader) sizeOf(file fileInfo) SegmentSize {
	measured := SegmentSize{Allocated: file.allocated, UID: file.uid, created: file.created}
	if r.node().swapInUse {
		measured.Swapped = swappedBytes(file)
	}
	return measured
}

// swappedBytes returns how much of a file in memory is swapped out. It returns 0 if that is unknown, as it is before
// Linux 6.5, which added cachestat.
func swappedBytes(file fileInfo) int64 {
	// The path may lead to another file by now, and opening a device can have side effects. So pin the file with
	// O_PATH, check that it is the same file, and only then open it.
	pin, err := unix.Open(file.path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(pin)
	pinned, ok := statFile("/proc/self/fd/" + strconv.Itoa(pin))
	if !ok || pinned.device != file.device || pinned.inode != file.inode {
		return 0
	}
	fd, err := unix.Open(pinned.path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var pages unix.Cachestat_t
	if unix.Cachestat(uint(fd), &unix.CachestatRange{}, &pages, 0) != nil {
		return 0
	}
	return int64(pages.Evicted) * int64(os.Getpagesize())
}
