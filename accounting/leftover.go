package accounting

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// listSegments returns the segments that outlive their holders: files in /dev/shm and System V segments.
func (r *reader) listSegments() []Leftover {
	var found []Leftover
	root := r.root + "/self/root"
	top, _ := statFile(root + "/dev/shm/")
	seen := map[uint64]bool{} // a file may have several names
	_ = filepath.WalkDir(top.path, func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.Type().IsRegular() {
			return nil
		}
		if file, ok := statFile(path); ok && file.device == top.device && isDiskless(file.device) && !seen[file.inode] {
			seen[file.inode] = true
			id := SegmentID{Kind: Tmpfs, Device: file.device, Inode: file.inode}
			found = append(found, Leftover{Segment: id, Name: strings.TrimPrefix(path, root)})
		}
		return nil
	})
	namespace, _ := os.Readlink(r.root + "/self/ns/ipc")
	for shmid := range r.readSysV() {
		id := SegmentID{Kind: SysV, Inode: shmid, Namespace: namespace}
		found = append(found, Leftover{Segment: id, Name: segmentName(id, "")})
	}
	return found
}

// leftovers measures those of the listed segments that still exist and that no process was seen to hold.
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
				id.Device = 0 // the kernel's table has none
			}
			held[id] = true
		}
	}
	var left []Leftover
	sysv := r.readSysV()
	for _, l := range slices.DeleteFunc(listed, func(l Leftover) bool { return held[l.Segment] }) {
		if l.Segment.Kind == SysV {
			row, exists := sysv[l.Segment.Inode]
			if !exists {
				continue
			}
			l.SegmentSize, l.Orphan = row.SegmentSize, row.attached == 0
		} else {
			file, exists := statFile(r.root + "/self/root" + l.Name)
			if !exists || file.inode != l.Segment.Inode {
				continue
			}
			l.SegmentSize, l.Orphan = r.sizeOf(file), allRead
		}
		if !scope.oneUser || l.UID == scope.uid {
			left = append(left, l)
		}
	}
	return left
}
