//go:build system

package windows

import (
	"fmt"
	"strings"
	"testing"
)

// In the guest, CPU i is on NUMA node i.
func testPlacement(t *testing.T) {
	for _, test := range []struct {
		flags       []string
		least, most int // percent of a rank's part that is on its own NUMA node
	}{
		{nil, 95, 100},
		{[]string{"-small"}, 95, 100},
		{[]string{"-interleave"}, 40, 60},
		{[]string{"-interleave", "-small"}, 40, 60},
	} {
		output := wantFromBoth(t, twoRanks(t, append(test.flags, "-each=64", "-pin")...), "local: ")
		for _, rest := range strings.Split(output, "local: ")[1:] {
			var percent int
			if _, err := fmt.Sscanf(rest, "%d", &percent); err != nil || percent < test.least || percent > test.most {
				t.Errorf("with %q, %d%% of a part is local (%v); want %d to %d", test.flags, percent, err, test.least, test.most)
			}
		}
	}
}

func testHugePages(t *testing.T) {
	const (
		transparent = "/sys/kernel/mm/transparent_hugepage/shmem_enabled"
		pool        = "/proc/sys/vm/nr_hugepages"
		huge        = "pages of 2 MiB, with 12 MiB mapped huge"
		small       = "pages of 4 KiB, with 0 B mapped huge"
	)
	defer write(t, transparent, "never")
	defer write(t, pool, "0")

	wantFromBoth(t, twoRanks(t, "-each=6"), huge)
	wantFromBoth(t, twoRanks(t, "-each=1", "-huge"), "pages of 2 MiB, with 2 MiB mapped huge")

	write(t, transparent, "always")
	wantFromBoth(t, twoRanks(t, "-each=6", "-small"), small)
	wantFromBoth(t, twoRanks(t, "-old", "-each=6", "-small"), small)

	// Before Linux 6.1 it takes the setting that shmtop doctor advises.
	write(t, transparent, "advise")
	wantFromBoth(t, twoRanks(t, "-old", "-each=6"), huge)
	wantFromBoth(t, twoRanks(t, "-old", "-each=6", "-huge"), huge)
	write(t, transparent, "never")
	wantFromBoth(t, twoRanks(t, "-old", "-each=6"), small)

	// Only the pool is left.
	write(t, transparent, "deny")
	wantFromBoth(t, twoRanks(t, "-each=6"), small)
	wantFromBoth(t, twoRanks(t, "-each=6", "-huge"), "vm.nr_hugepages", "6 free pages", "the next one works")
	write(t, pool, "6")
	wantFromBoth(t, twoRanks(t, "-each=6", "-huge"), huge)
}
