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

// maxSparseness bounds the cost of reading pagemap, which grows with a mapping's length rather than with its resident
// pages. A mapping that is this many times larger than the process's memory is taken for a mere reservation of
// addresses, such as a sanitizer's, and is skipped.
const maxSparseness = 64

// addMissingHugePages counts the huge pages that NUMA balancing has marked, which some kernels leave out of smaps. A
// process's status file includes them, but does not say whether a fork has shared them.
func (s *scan) addMissingHugePages(processes []*process) {
	// Only processes that were forked from the same program can share such pages. They are recognized by having their
	// stacks at the same address, and are called a family here.
	type program struct {
		stackBase uint64
		pid       int // set only if the stack's address is hidden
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
		if slices.ContainsFunc(family, func(p *process) bool { return p.missingFromSmaps > 0 }) {
			s.readers[0].addMissingToFamily(family)
		}
	}
}

// addMissingToFamily adds the pages that are missing from smaps to the processes of one family. It estimates the
// family's anonymous memory as each process's exclusive pages, plus the shared pages of the process that shares the
// most. The estimate is exact in the usual case, where the others share a subset of that process's pages.
func (r *reader) addMissingToFamily(family []*process) {
	var counted, unlisted, exclusive, mostShared int64
	for _, p := range family {
		p.anonymous += p.missingFromSmaps
		own := p.anonymous
		if len(family) > 1 {
			own = min(own, r.exclusiveBytes(p))
		}
		counted += p.Own.Private + p.Own.LazyFree
		unlisted += p.missingFromSmaps
		exclusive += own
		mostShared = max(mostShared, p.anonymous-own)
	}
	missing := max(0, min(exclusive+mostShared-counted, unlisted))
	for _, p := range family {
		share := int64(float64(missing) * float64(p.missingFromSmaps) / float64(unlisted))
		p.Own.Private += share
		p.PSS += share
	}
}

// exclusiveBytes returns the anonymous memory that only p maps. Pages that cannot be read count as shared.
func (r *reader) exclusiveBytes(p *process) (bytes int64) {
	var partlyListed []mapping
	_ = r.scanFile(p, "smaps", func(m *mapping) {
		mayHide := p.missingFromSmaps > 0 && m.writable && m.inode == 0 && m.length-m.rss >= int64(shm.HugePageSize)
		if mayHide && m.length/maxSparseness <= p.anonymous {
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
