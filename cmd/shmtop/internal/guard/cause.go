package guard

import (
	"fmt"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// holder is something that can be blamed for a job's memory: a process, a segment, or a kind of memory that no process
// shows.
type holder struct {
	key   holderKey
	name  string
	bytes int64
}

type holderKey struct {
	process       process
	device, inode uint64
	kind          string
}

func holders(job accounting.Job) []holder {
	var all []holder
	if memory := job.Breakdown; memory != nil {
		for _, part := range []holder{
			{name: "tmpfs, in closed files,", bytes: memory.TmpfsFiles}, {name: "shared memory that no process maps", bytes: memory.OtherShared},
			{name: "the kernel, for sockets,", bytes: memory.Sockets}, {name: "the kernel", bytes: memory.Kernel + memory.PageTables},
		} {
			all = append(all, holder{holderKey{kind: part.name}, part.name, part.bytes})
		}
	}
	for _, s := range job.Segments {
		if s.Foreign {
			continue
		}
		name := fmt.Sprintf("%s segment %q", s.Kind, s.Name)
		all = append(all, holder{holderKey{device: s.Device, inode: s.Inode}, name, s.Resident + s.Swapped})
	}
	for _, p := range job.Processes {
		if p.Private != nil {
			name := fmt.Sprintf("process %d (%s)", p.PID, p.Name)
			all = append(all, holder{holderKey{process: process{p.PID, p.Started}}, name, *p.Private})
		}
	}
	return all
}

// cause names the holder with the most memory, and the holder that has grown the most since within. within is the last
// reading in which the job was within its limit, or nil.
func cause(job accounting.Job, within *accounting.Job) string {
	before := map[holderKey]int64{}
	if within != nil {
		for _, h := range holders(*within) {
			before[h.key] = h.bytes
		}
	}
	largest := holder{name: "no single process or segment"}
	var grown holder
	for _, h := range holders(job) {
		if h.bytes > largest.bytes {
			largest = h
		}
		h.bytes -= before[h.key]
		if h.bytes > grown.bytes {
			grown = h
		}
	}
	text := fmt.Sprintf("%s holds %s", largest.name, size.Format(largest.bytes))
	if grown.bytes > 0 && grown.key != largest.key {
		text += fmt.Sprintf(", and %s grew by %s", grown.name, size.Format(grown.bytes))
	}
	return text
}
