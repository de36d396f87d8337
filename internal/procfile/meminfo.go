package procfile

import (
	"bytes"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// Meminfo is the text of /proc/meminfo. Only the lines that are asked for are parsed.
type Meminfo []byte

// Sum returns the sum of the lines with the given keys, such as "Shmem", in bytes. A missing line counts as 0.
func (m Meminfo) Sum(keys ...string) (sum int64) {
	for _, key := range keys {
		value, found := bytes.CutPrefix(m, []byte(key+":"))
		if !found {
			_, value, _ = bytes.Cut(m, []byte("\n"+key+":"))
		}
		sum += int64(LeadingNumber(value)) * size.KiB
	}
	return sum
}
