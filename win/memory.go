package win

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/gclimit"
	"github.com/onecopy-hpc/onecopy/shm"
)

// memory is one process's mapping of the segment behind a window, table or shared value. All create, check, map and reserve their
// memory through this file. The zero value holds nothing.
type memory struct {
	segment *shm.Segment
	bytes   []byte
}

// createMemory makes and maps the segment for a layout, and checks that all of it can be reserved.
// Mappers is the number of processes that will map it.
func createMemory(label string, parts layout, mappers int, o options) (m memory, err error) {
	bytes := parts.trailer(o).end
	required := o.HugePages == shm.HugePagesRequired
	// shm aligns a mapping to more than a page only if the segment can hold a huge page.
	if required || o.Alignment > os.Getpagesize() {
		bytes = roundUp(bytes, shm.HugePageSize)
	}
	var segment *shm.Segment
	switch {
	case o.Named:
		segment, err = createDraft(bytes, o)
	case required && !shm.HasTransparentHugePages():
		segment, err = shm.CreatePooled(label, bytes)
	default:
		segment, err = shm.Create(label, bytes)
	}
	if err != nil {
		return memory{}, err
	}
	m, err = mapMemory(segment, shm.ReadWrite, o)
	if err != nil || o.Lazy {
		return m, err
	}
	if err := checkRoom(segment, parts, mappers, o); err != nil {
		_ = m.close()
		return memory{}, err
	}
	return m, nil
}

// checkRoom fails unless the segment and the other mappers' page tables fit in memory. If they do not fit with small
// pages, it tries again assuming huge pages, which need almost no page tables.
func checkRoom(segment *shm.Segment, parts layout, mappers int, o options) error {
	pageTables := func(bytes int) int {
		const entrySize = 8
		return (mappers - 1) * (bytes / os.Getpagesize() * entrySize)
	}
	err := segment.CheckRoom(pageTables(parts.bytes()))
	if err != nil && o.HugePages != shm.HugePagesOff && shm.HasTransparentHugePages() {
		err = segment.CheckRoom(pageTables(max(0, parts.bytes()-parts.hugeBytes(o.HugePages))))
	}
	return err
}

// mapMemory maps a segment and applies the options to the mapping. It takes ownership of the segment, even if it fails.
func mapMemory(segment *shm.Segment, access shm.Access, o options) (memory, error) {
	bytes, err := mapAtFirstFree(segment, access, o.addresses)
	if err == nil && o.Interleaved && access == shm.ReadWrite {
		err = segment.Interleave()
	}
	if err != nil {
		_ = segment.Close()
		return memory{}, err
	}
	if o.HugePages == shm.HugePagesOff {
		segment.AvoidHugePages()
	}
	return memory{segment, bytes}, nil
}

// mapAtFirstFree fails with fs.ErrExist if all the addresses are taken.
func mapAtFirstFree(segment *shm.Segment, access shm.Access, addresses []uintptr) (bytes []byte, err error) {
	if len(addresses) == 0 {
		return segment.Map(access)
	}
	for _, address := range addresses {
		bytes, err = segment.MapAt(address, access)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return bytes, err
}

// mapAgain makes another, writable mapping of a segment's file, with the file's present size.
func mapAgain(file *os.File, o options) (memory, error) {
	dup, err := fdpass.Dup(file)
	if err != nil {
		return memory{}, err
	}
	segment, err := shm.FromFile(dup, "")
	if err != nil {
		return memory{}, err
	}
	return mapMemory(segment, shm.ReadWrite, o)
}

// createReserved is createMemory for one process that fills all of the memory. It also returns the size of most of the pages.
func createReserved(ctx context.Context, label string, bytes, mappers int, o options) (m memory, pageSize int, err error) {
	whole := layout{{0, bytes}}
	m, err = createMemory(label, whole, mappers, o)
	if err != nil {
		return memory{}, 0, err
	}
	hugeBytes, err := m.reserve(ctx, whole, 0, o)
	if err != nil {
		_ = m.close()
		return memory{}, 0, err
	}
	gclimit.Taken(bytes) // lower the heap's limit now, because filling the memory may make garbage
	return m, mainPageSize(bytes, hugeBytes), nil
}

// reserve allocates the range that a rank is responsible for, and returns how much of it is in huge pages.
func (m memory) reserve(ctx context.Context, parts layout, rank int, o options) (hugeBytes int, err error) {
	if o.Lazy {
		return 0, nil
	}
	share := parts.reservedBy(rank, o.HugePages)
	return m.segment.Reserve(ctx, share.start, share.len(), o.HugePages)
}

func (m memory) close() error {
	if m.segment == nil {
		return nil
	}
	return m.segment.Close()
}

// mainPageSize returns the size of the pages that hold most of an array.
func mainPageSize(bytes, hugeBytes int) int {
	if hugeBytes > 0 && 2*hugeBytes >= bytes {
		return shm.HugePageSize
	}
	return os.Getpagesize()
}
