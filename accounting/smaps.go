package accounting

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// maxSmapsLine is far above the longest path that a mapping can usefully have.
const maxSmapsLine = 16 * size.MiB

// mapping is one entry of /proc/PID/smaps, in bytes. The procfs module gives only the sum of all entries.
type mapping struct {
	start            uint64
	name             string // set only on a diskless device, since only there can it be a segment
	shared, writable bool
	offset, length   int64
	device, inode    uint64

	rss, pss, pssDirty            int64
	hasPssDirty                   bool // since Linux 6.0
	sharedDirty                   int64
	privateClean, privateDirty    int64
	anonymous                     int64
	swap, swapPss                 int64
	sharedHugetlb, privateHugetlb int64
	lazyFree, locked              int64

	// Only smaps_rollup has these, since Linux 5.3.
	pssAnon, pssShmem int64
	hasPssAnon        bool
}

// scanMappings calls visit for each entry of an smaps file, or of a maps file, which is the same without figures.
// It reads through buffer, and allocates nothing for a mapping of a disk file or of private memory.
func scanMappings(r io.Reader, buffer []byte, visit func(*mapping)) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(buffer, maxSmapsLine)
	var current mapping
	started := false
	for lines.Scan() {
		first, rest := procfile.CutField(lines.Bytes())
		var ok bool
		if key, isFigure := bytes.CutSuffix(first, []byte(":")); isFigure {
			ok = started && current.parseFigure(key, rest)
		} else {
			if started {
				visit(&current)
			}
			current, started = mapping{}, true
			ok = current.parseHeader(first, rest)
		}
		if !ok {
			return fmt.Errorf("unexpected line %.80q in smaps", lines.Bytes())
		}
	}
	if started {
		visit(&current)
	}
	return lines.Err()
}

// parseHeader reads a line like "7f00-7f80 rw-s 00000000 00:01 1026    /memfd:name (deleted)".
func (m *mapping) parseHeader(addresses, rest []byte) bool {
	permissions, rest := procfile.CutField(rest)
	offset, rest := procfile.CutField(rest)
	device, rest := procfile.CutField(rest)
	inode, name := procfile.CutField(rest)
	start, end, _ := bytes.Cut(addresses, []byte("-"))
	major, minor, _ := bytes.Cut(device, []byte(":"))

	ok := true
	number := func(text []byte, base int) uint64 {
		value, err := strconv.ParseUint(string(text), base, 64)
		ok = ok && err == nil
		return value
	}
	from, to := number(start, 16), number(end, 16)
	m.shared = bytes.HasSuffix(permissions, []byte("s"))
	m.writable = bytes.Contains(permissions, []byte("w"))
	m.start, m.offset, m.length = from, int64(number(offset, 16)), int64(to-from)
	m.device, m.inode = unix.Mkdev(uint32(number(major, 16)), uint32(number(minor, 16))), number(inode, 10)
	if isDiskless(m.device) {
		m.name = string(name)
	}
	return ok && from <= to
}

// parseFigure reads the value of a line like "Pss: 12 kB". It ignores unknown keys.
func (m *mapping) parseFigure(key, rest []byte) bool {
	var field *int64
	switch string(key) {
	case "Rss":
		field = &m.rss
	case "Pss":
		field = &m.pss
	case "Pss_Dirty":
		field, m.hasPssDirty = &m.pssDirty, true
	case "Pss_Anon":
		field, m.hasPssAnon = &m.pssAnon, true
	case "Pss_Shmem":
		field = &m.pssShmem
	case "LazyFree":
		field = &m.lazyFree
	case "Locked":
		field = &m.locked
	case "Shared_Dirty":
		field = &m.sharedDirty
	case "Private_Clean":
		field = &m.privateClean
	case "Private_Dirty":
		field = &m.privateDirty
	case "Anonymous":
		field = &m.anonymous
	case "Swap":
		field = &m.swap
	case "SwapPss":
		field = &m.swapPss
	case "Shared_Hugetlb":
		field = &m.sharedHugetlb
	case "Private_Hugetlb":
		field = &m.privateHugetlb
	default:
		return true
	}
	digits, _ := procfile.CutField(rest)
	kibibytes, err := strconv.ParseUint(string(digits), 10, 48)
	*field = int64(kibibytes) * size.KiB
	return err == nil
}

// shareOf estimates the PSS of sharedBytes of the mapping's shared pages, from the average over all its shared pages.
func (m *mapping) shareOf(sharedBytes int64) int64 {
	private := m.privateClean + m.privateDirty
	if m.rss <= private || m.pss <= private {
		return 0
	}
	return int64(float64(sharedBytes) * float64(m.pss-private) / float64(m.rss-private))
}

// anonymousPSS returns the part of the mapping's PSS that belongs to no file. That is all of a heap, and in a file
// mapping it is the pages copied on write. For a single mapping the kernel gives only the RSS of those pages, which
// exceeds their PSS once a fork has shared them, so the result is then an estimate.
func (m *mapping) anonymousPSS() int64 {
	if m.hasPssAnon {
		return min(m.pss, m.pssAnon)
	}
	if m.anonymous >= m.rss {
		return m.pss
	}
	unshared := min(m.anonymous, m.privateDirty)
	return min(m.pss, unshared+m.shareOf(m.anonymous-unshared))
}

// dirtyPSS returns the PSS of the mapping's dirty pages. Before Linux 6.0 it is an estimate.
func (m *mapping) dirtyPSS() int64 {
	if m.hasPssDirty {
		return m.pssDirty
	}
	return m.privateDirty + m.shareOf(m.sharedDirty)
}

// own returns the part of the mapping that lies in no segment. ofSegment says that the mapping is of a segment.
func (m *mapping) own(ofSegment bool) Breakdown {
	// SwapPss never includes a segment's pages.
	own := Breakdown{Private: m.anonymousPSS(), Swap: m.swapPss}
	if !m.shared {
		own.Hugetlb = m.privateHugetlb
	}
	if !ofSegment && m.locked > 0 { // the kernel cannot drop the pages of a file that mlock holds
		own.Private = m.pss
	} else if !ofSegment {
		files := m.pss - own.Private
		own.DirtyFiles = min(files, max(0, m.dirtyPSS()-own.Private))
		own.CleanFiles = files - own.DirtyFiles
	}
	// The kernel gives only the RSS of the MADV_FREE pages, and a fork may have shared them.
	unshared := min(m.lazyFree, m.privateClean)
	own.LazyFree = min(own.Private, unshared+m.shareOf(m.lazyFree-unshared))
	own.Private -= own.LazyFree
	return own
}

// holding returns the part of the mapping that lies in its segment.
func (m *mapping) holding(id SegmentID) Holding {
	held := Holding{
		Segment: id, Name: segmentName(id, m.name), Offset: m.offset, Length: m.length,
		RSS: max(0, m.rss-m.anonymous) + m.sharedHugetlb, PSS: m.pss - m.anonymousPSS(),
		hugetlb: m.sharedHugetlb+m.privateHugetlb > 0, writable: m.shared && m.writable,
	}
	// In a private mapping, Private_Hugetlb and Swap are the process's own copies. In a shared mapping they belong to
	// the segment, and "private" means only that no other process has touched the page.
	if m.shared {
		held.RSS += m.privateHugetlb
		held.PSS += m.privateHugetlb
		held.Swapped = m.swap
	}
	return held
}
