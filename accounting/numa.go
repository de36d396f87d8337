package accounting

import (
	"encoding/binary"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/shm"
)

// The bits of an entry in /proc/PID/pagemap.
const (
	pagePresent   = 1 << 63
	pageExclusive = 1 << 56
)

// sparsest bounds the reading of pagemap, whose cost follows a mapping's length and not its pages.
// A mapping that is this many times the process's memory is a reservation, such as a sanitizer's.
const sparsest = 64

// addUnlisted counts the huge pages that NUMA balancing has marked, which some kernels leave out of smaps.
// A process's status has them, but does not say whether a fork has shared them.
func (s *scan) addUnlisted(processes []*process) {
	// Processes that came from one program by fork have their stacks at one address, and only they can share such pages.
	type program struct {
		stackBase uint64
		pid       int // where the stack is hidden
	}
	families := map[program][]*process{}
	for _, p := range processes {
		if p.gone || p.Bystander || p.BorrowsFrom != 0 {
			continue
		}
		key := program{stackBase: p.stat.StackBase}
		if key.stackBase == 0 {
			key.pid = p.PID
		}
		families[key] = append(families[key], p)
	}
	for _, family := range families {
		if slices.ContainsFunc(family, func(p *process) bool { return p.unlisted > 0 }) {
			s.readers[0].addUnlistedOf(family)
		}
	}
}

// addUnlistedOf gives a family the pages that each has alone, and those of the member that shares the most.
// That is all of them where, as usual, the others share a part of what that member does.
func (r *reader) addUnlistedOf(family []*process) {
	var counted, unlisted, exclusive, mostShared int64
	for _, p := range family {
		p.anonymous += p.unlisted
		own := p.anonymous
		if len(family) > 1 {
			own = min(own, r.exclusiveBytes(p))
		}
		counted += p.Own.Private + p.Own.LazyFree
		unlisted += p.unlisted
		exclusive += own
		mostShared = max(mostShared, p.anonymous-own)
	}
	missing := max(0, min(exclusive+mostShared-counted, unlisted))
	for _, p := range family {
		share := int64(float64(missing) * float64(p.unlisted) / float64(unlisted))
		p.Own.Private += share
		p.PSS += share
	}
}

// exclusiveBytes returns the anonymous memory that no other process maps. What cannot be read counts as shared.
func (r *reader) exclusiveBytes(p *process) (bytes int64) {
	var partlyListed []mapping
	_ = r.scanFile(p, "smaps", func(m *mapping) {
		mayHide := p.unlisted > 0 && m.writable && m.inode == 0 && m.length-m.rss >= int64(shm.HugePageSize)
		if mayHide && m.length/sparsest <= p.anonymous {
			partlyListed = append(partlyListed, *m)
		} else {
			bytes += min(m.anonymous, m.privateClean+m.privateDirty)
		}
	})
	pagemap, err := procfile.Open(r.path(p, "pagemap"))
	if err != nil {
		return bytes
	}
	defer pagemap.Close()
	const entryBytes = 8
	page := int64(os.Getpagesize())
	for _, m := range partlyListed {
		at := int64(m.start) / page * entryBytes
		for end := at + m.length/page*entryBytes; at < end; {
			n, _ := unix.Pread(int(pagemap), r.buffer[:min(int64(len(r.buffer)), end-at)], at)
			if n <= 0 {
				break
			}
			for entry := range slices.Chunk(r.buffer[:n], entryBytes) {
				if binary.NativeEndian.Uint64(entry)&(pagePresent|pageExclusive) == pagePresent|pageExclusive {
					bytes += page
				}
			}
			at += int64(n)
		}
	}
	return bytes
}
