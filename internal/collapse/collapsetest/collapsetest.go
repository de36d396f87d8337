// Package collapsetest gives tests memory that can be collapsed into huge pages, and asks the kernel whether it has been.
package collapsetest

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/thp"
)

const hugePage = 2 * size.MiB

// Map returns a mapping of its own that starts at a huge page's boundary. Sharing is MAP_PRIVATE or MAP_SHARED.
// It skips the test on a system that collapses nothing on request.
func Map(t *testing.T, length, sharing int) []byte {
	t.Helper()
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, 0, 0, unix.MADV_COLLAPSE) // an empty range only tests the advice
	if !thp.AreOnRequest() || os.Getpagesize() != 4*size.KiB || errno != 0 {
		t.Skip("this needs 4 KiB pages, Linux 6.1, and transparent huge pages set to madvise")
	}
	area, err := unix.Mmap(-1, 0, length+2*hugePage, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(area) })
	mapping := area[hugePage-elem.Address(area)%hugePage:][:length]
	flags := uintptr(sharing | unix.MAP_ANONYMOUS | unix.MAP_FIXED)
	if _, _, errno := unix.Syscall6(unix.SYS_MMAP, elem.Address(mapping), uintptr(length), unix.PROT_READ|unix.PROT_WRITE, flags, 0, 0); errno != 0 {
		t.Fatal(errno)
	}
	return mapping
}

// Usage is the bytes of a mapping that are in memory, and those of them that are in private huge pages.
type Usage struct{ Resident, Huge int }

// UsageOf reads the usage of a mapping from Map.
func UsageOf(t *testing.T, mapping []byte) Usage {
	t.Helper()
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		t.Fatal(err)
	}
	_, entry, _ := strings.Cut(string(smaps), fmt.Sprintf("\n%x-", elem.Address(mapping)))
	field := func(name string) (kibibytes int) {
		_, rest, _ := strings.Cut(entry, "\n"+name+":")
		if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
			t.Fatalf("smaps has no %s for the mapping: %v", name, err)
		}
		return kibibytes
	}
	return Usage{Resident: field("Rss") * size.KiB, Huge: field("AnonHugePages") * size.KiB}
}
