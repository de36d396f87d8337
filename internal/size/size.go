// Package size reads and prints byte counts, always in binary units, as Slurm and the kernel do. It does not use a
// third-party module, because programs that import the library should link as few as possible.
package size

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// The binary units.
const (
	KiB = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

const prefixes = "KMGTPE"

// Parse reads a count such as "4096", "64k", "1.5G", "16 MB" or "16MiB". Every prefix is a power of 1024.
func Parse(text string) (int64, error) {
	// The expression is compiled here rather than at start-up, where every rank of every job would pay for it.
	syntax := regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(?:([` + prefixes + `])I?)?B?$`)
	match := syntax.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if match == nil {
		return 0, fmt.Errorf("%q is not a size: write a number of bytes, or one like 64K, 16M or 1.5G", text)
	}
	bytes, err := strconv.ParseFloat(match[1], 64)
	if match[2] != "" {
		bytes = math.Ldexp(bytes, 10*(1+strings.Index(prefixes, match[2])))
	}
	if err != nil || bytes >= math.MaxInt64 {
		return 0, fmt.Errorf("size %q is too large", text)
	}
	return int64(bytes), nil
}

// Format prints a count for people: "512 B", "1.5 KiB", "700 MiB", "3.4 GiB".
func Format[N ~int | ~int64 | ~uint64](bytes N) string {
	value := float64(bytes)
	if math.Abs(value) < KiB {
		return fmt.Sprintf("%d B", bytes)
	}
	prefix := 0
	for value /= KiB; math.Abs(value) >= KiB-0.5; value /= KiB {
		prefix++
	}
	decimals := 1
	if math.Abs(value) >= 100 {
		decimals = 0
	}
	number := strings.TrimSuffix(strconv.FormatFloat(value, 'f', decimals, 64), ".0")
	return fmt.Sprintf("%s %ciB", number, prefixes[prefix])
}
