package accounting

import (
	"io/fs"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const sharedDir = "/dev/shm"

// filesIn yields each regular file below a directory of a tmpfs once. It stops after limit directory entries.
func (r *reader) filesIn(dir string, limit int) iter.Seq[fileInfo] {
	return func(yield func(fileInfo) bool) {
		top, _ := statFile(r.root + "/self/root" + dir + "/")
		seen := map[uint64]bool{} // a file may have several names
		_ = filepath.WalkDir(top.path, func(path string, entry fs.DirEntry, _ error) error {
			limit--
			if limit < 0 {
				return fs.SkipAll
			}
			if entry != nil && entry.IsDir() {
				if below, _ := statFile(path); below.device != top.device { // another mount, which may be a dead network mount
					return fs.SkipDir
				}
			}
			if entry == nil || !entry.Type().IsRegular() {
				return nil
			}
			if file, ok := statFile(path); ok && file.device == top.device && isDiskless(file.device) && !seen[file.inode] {
				seen[file.inode] = true
				if !yield(file) {
					return fs.SkipAll
				}
			}
			return nil
		})
	}
}

// lookUp measures a file in a tmpfs or a System V segment by its name, and reports whether it still exists.
func (r *reader) lookUp(id SegmentID, name string) (SegmentSize, bool) {
	switch id.Kind {
	case SysV:
		exists := r.sizeSysV(id)
		return r.sizes[id], exists
	case Tmpfs:
		file, exists := statFile(r.root + "/self/root" + name)
		if exists && file.device == id.Device && file.inode == id.Inode {
			return r.sizeOf(file), true
		}
	}
	return SegmentSize{}, false
}

// listSegments returns the segments that outlive their holders: files in /dev/shm and System V segments.
func (r *reader) listSegments() []Leftover {
	var found []Leftover
	for file := range r.filesIn(sharedDir, math.MaxInt) {
		id := SegmentID{Kind: Tmpfs, Device: file.device, Inode: file.inode}
		found = append(found, Leftover{Segment: id, Name: strings.TrimPrefix(file.path, r.root+"/self/root")})
	}
	namespace, _ := os.Readlink(r.root + "/self/ns/ipc")
	for shmid := range r.readSysV() {
		id := SegmentID{Kind: SysV, Inode: shmid, Namespace: namespace}
		found = append(found, Leftover{Segment: id, Name: segmentName(id, "")})
	}
	return found
}

// leftovers measures those of the listed segments that still exist and that no process was seen to hold. allVisible
// says that the scan could see every process on the node.
func (r *reader) leftovers(listed []Leftover, processes []ProcessSample, scope Scope, allVisible bool) []Leftover {
	if len(listed) == 0 {
		return nil
	}
	held, allRead := map[SegmentID]bool{}, allVisible
	for i := range processes {
		allRead = allRead && processes[i].Unreadable == ""
		for _, holding := range processes[i].Holdings {
			id := holding.Segment
			if id.Kind == SysV {
				id.Device = 0 // /proc/sysvipc/shm has no device numbers
			}
			held[id] = true
		}
	}
	var left []Leftover
	r.sysv = nil // the table may have changed since the processes were read
	for _, l := range slices.DeleteFunc(listed, func(l Leftover) bool { return held[l.Segment] }) {
		var exists bool
		l.SegmentSize, exists = r.lookUp(l.Segment, l.Name)
		if !exists {
			continue
		}
		l.Orphan = allRead
		if l.Segment.Kind == SysV {
			l.Orphan = r.sysv[l.Segment.Inode].attached == 0
		}
		if !scope.oneUser || l.UID == scope.uid {
			left = append(left, l)
		}
	}
	return left
}
