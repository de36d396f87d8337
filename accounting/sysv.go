package accounting

import (
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
)

// sysvRow is one System V segment in the kernel's table.
type sysvRow struct {
	SegmentSize
	attached int64
}

// sizeSysV stores a System V segment's size in r.sizes, and reports whether it found the segment. The kernel's table
// lists only the segments of our own IPC namespace.
func (r *reader) sizeSysV(id SegmentID) bool {
	if ours, _ := os.Readlink(r.root + "/self/ns/ipc"); ours != id.Namespace {
		return false
	}
	if r.sysv == nil {
		r.sysv = r.readSysV()
	}
	row, ok := r.sysv[id.Inode]
	if ok {
		r.sizes[id] = row.SegmentSize
	}
	return ok
}

// readSysV returns the rows of /proc/sysvipc/shm by shmid. The procfs module has no reader for that file.
func (s *scan) readSysV() map[uint64]sysvRow {
	const idColumn, attachedColumn, uidColumn, createdColumn, residentColumn, swapColumn = 1, 6, 7, 13, 14, 15
	table, _ := os.ReadFile(s.root + "/sysvipc/shm") // without it, sizes are lower bounds
	rows := map[uint64]sysvRow{}
	for line := range strings.Lines(string(table)) {
		columns := strings.Fields(line)
		if len(columns) <= swapColumn {
			continue
		}
		number := func(column int) int64 { return int64(procfile.LeadingNumber([]byte(columns[column]))) }
		if id, err := strconv.ParseUint(columns[idColumn], 10, 64); err == nil { // all but the heading
			swapped := number(swapColumn)
			measured := SegmentSize{Allocated: number(residentColumn) + swapped, Swapped: swapped, UID: int(number(uidColumn))}
			measured.created = time.Unix(number(createdColumn)+1, 0) // the kernel rounds it down to a second
			rows[id] = sysvRow{measured, number(attachedColumn)}
		}
	}
	return rows
}
