package shm

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// BenchmarkReserveFillClose shows what huge pages save over a segment's life.
func BenchmarkReserveFillClose(b *testing.B) {
	for name, huge := range map[string]HugePages{"huge": HugePagesPreferred, "small": HugePagesOff} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s, data := mapped(b, ReadWrite)(Create("bench", 700*size.MiB))
				_, err := s.Reserve(b.Context(), 0, len(data), huge)
				check(b, err)
				clear(data)
				check(b, s.Close())
			}
		})
	}
}
