package win

import (
	"errors"
	"fmt"
	"math/bits"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/winopt"
	"github.com/onecopy-hpc/onecopy/shm"
)

// Option changes how a window, table or shared value is allocated. The ranks of a node must all pass the same ones.
type Option func(*winopt.Options)

// options is the outcome of a call's Options.
type options struct {
	winopt.Options
	node group.Node // the caller's node, which distinguishes its ShmOpen file from another node's; zero outside a job
	// addresses are tried in turn for the mapping, where 0 means any. If there are none, any will do.
	addresses []uintptr
}

// Lazy takes memory only as pages are touched, which suits a huge, sparse array. Nothing is checked or reserved. As on
// the heap, touching more memory than is available gets the process killed.
func Lazy() Option { return func(o *winopt.Options) { o.Lazy = true } }

// Noncontiguous starts each rank's part on a page of its own, so that no two ranks share a page or a cache line.
func Noncontiguous() Option { return func(o *winopt.Options) { o.Noncontiguous = true } }

// Align is [Noncontiguous] with each part starting on a multiple of bytes: a power of two, up to [shm.HugePageSize].
func Align(bytes int) Option {
	return func(o *winopt.Options) {
		o.Noncontiguous, o.Aligned = true, true
		o.Alignment = bytes
	}
}

// ShmOpen puts the elements in the file /dev/shm/name, from offset 0, for C or Python to open while a rank holds it.
// Unlike other windows, this one must fit in /dev/shm. A table's file appears once it is filled, and is read-only.
//
// Simulated nodes share one /dev/shm. There the first node gets the name, and node K of the others gets name.nodeK.
// [Table.Path] and [Window.Path] give the file of the caller's node.
func ShmOpen(name string) Option { return func(o *winopt.Options) { o.Named, o.Name = true, name } }

// NpyHeader starts the [ShmOpen] file of a table with the header of a .npy file, so that Python can open it with
// numpy.load(path, mmap_mode="r"). The header gives the element type and [Table.Shape].
func NpyHeader() Option { return func(o *winopt.Options) { o.NpyHeader = true } }

// BuiltBy makes a rank other than 0 run the build function of [Share]. All ranks must pass the same.
func BuiltBy(rank int) Option {
	return func(o *winopt.Options) { o.HasBuilder, o.Builder = true, rank }
}

// PerNode makes the lowest rank of each node run the build function of [Share], for its node alone. Nothing is sent between
// nodes, and their values may differ. All ranks must pass it.
func PerNode() Option { return func(o *winopt.Options) { o.PerNode = true } }

// CacheFile skips the build of a shared value if the file at path holds a value of the same type and version. Otherwise the value is
// built, and saved there. Change the version whenever the build's input or code changes.
//
// A file is used only if it is whole, belongs to this user, and cannot be written by others. Any other regular file at path is
// replaced. If the value cannot be saved, as on a full disk, a warning goes to [log/slog] and the call succeeds.
// A process that finds a named value in memory does not look at the file or its version.
// With [PerNode], node K of the job uses the file path.nodeK.
func CacheFile(path, version string) Option {
	return func(o *winopt.Options) { o.Cached, o.CachePath, o.CacheVersion = true, path, version }
}

// Interleave spreads the pages over the NUMA nodes, which suits data that all ranks read.
// By default each part lies on the NUMA node of its rank.
func Interleave() Option { return func(o *winopt.Options) { o.Interleaved = true } }

// NoHugePages uses small pages only. By default, large parts get huge pages where the kernel has them.
func NoHugePages() Option { return func(o *winopt.Options) { o.HugePages = shm.HugePagesOff } }

// RequireHugePages fails the allocation unless all of it gets huge pages. It uses transparent huge pages or, on a
// kernel without them, the pool that vm.nr_hugepages sets aside. The memory is rounded up to whole huge pages.
// A shared value cannot be built in that pool.
func RequireHugePages() Option {
	return func(o *winopt.Options) { o.HugePages = shm.HugePagesRequired }
}

// purpose is what a call makes.
type purpose uint8

const (
	forWindow purpose = iota
	forTable
	forValue      // Share
	forNamedValue // ShareNamed and Follow
)

// check fails for an option that would have no effect.
func (p purpose) check(o options) error {
	switch {
	case p != forValue && (o.HasBuilder || o.PerNode):
		return errors.New("BuiltBy and PerNode are options of Share only")
	case o.HasBuilder && o.PerNode:
		return errors.New("BuiltBy and PerNode contradict each other: pass one of them")
	case p < forValue && o.Cached:
		return errors.New("CacheFile is an option of Share, ShareNamed and Follow only")
	case o.Cached && o.CachePath == "":
		return errors.New("the path of CacheFile is empty")
	case p >= forValue && (o.Lazy || o.Noncontiguous || o.Named):
		return errors.New("Lazy, Noncontiguous, Align and ShmOpen are options of windows and tables, not of a shared value")
	case o.NpyHeader && (p != forTable || !o.Named):
		return errors.New("NpyHeader is an option of a table, together with ShmOpen")
	case o.NpyHeader && o.Noncontiguous:
		return errors.New("the elements follow the header of NpyHeader, so they cannot be aligned: drop Align or Noncontiguous")
	}
	return nil
}

func applyOptions(p purpose, opts []Option, node group.Node) (options, error) {
	o := options{node: node}
	for _, opt := range opts {
		opt(&o.Options)
	}
	switch {
	case o.Aligned && (o.Alignment > shm.HugePageSize || o.Alignment < 1 || bits.OnesCount(uint(o.Alignment)) != 1):
		return o, fmt.Errorf("cannot align to %d bytes: use a power of two, up to %s", o.Alignment, size.Format(shm.HugePageSize))
	case o.Lazy && o.HugePages == shm.HugePagesRequired:
		return o, errors.New("huge pages cannot be required of a lazy window, which reserves none: drop Lazy or RequireHugePages")
	case o.Noncontiguous && !o.Aligned:
		o.Alignment = os.Getpagesize()
	}
	return o, p.check(o)
}
