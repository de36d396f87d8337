package win

import (
	"math/rand/v2"
	"testing"

	"github.com/onecopy-hpc/onecopy/shm"
)

func TestReservedRangesCoverEveryPartExactlyOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		partBytes := make([]int, 1+random.IntN(6))
		for rank := range partBytes {
			partBytes[rank] = random.IntN(1 << random.IntN(25))
		}
		alignment := 1 << random.IntN(22)
		parts, err := newLayout(partBytes, alignment)
		if err != nil {
			t.Fatal(err)
		}
		end, hugeEnd := 0, 0
		for rank, part := range parts {
			if part.len() != partBytes[rank] || part.start%alignment != 0 || part.start < end || part.start >= end+alignment {
				t.Fatalf("%v aligned to %d were laid out as %v", partBytes, alignment, parts)
			}
			huge := parts.reservedBy(rank, shm.HugePagesRequired)
			if parts.reservedBy(rank, shm.HugePagesPreferred) != part || huge.start != hugeEnd || huge.end%shm.HugePageSize != 0 {
				t.Fatalf("of %v, rank %d reserves the huge pages %v", parts, rank, huge)
			}
			end, hugeEnd = part.end, huge.end
		}
		if hugeEnd != roundUp(end, shm.HugePageSize) {
			t.Fatalf("the huge pages of %v end at %d", parts, hugeEnd)
		}
	}
}
