package doctor

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// version is a release of Slurm or Linux, such as [23, 2, 7].
type version []int

var versionPattern = regexp.MustCompile(`\d+\.\d+(\.\d+)?`)

// parseVersion returns nil if the text has no version in it.
func parseVersion(text string) (v version) {
	for part := range strings.FieldsFuncSeq(versionPattern.FindString(text), func(r rune) bool { return r == '.' }) {
		number, _ := strconv.Atoi(part) // the largest int if it has too many digits
		v = append(v, number)
	}
	return v
}

func (v version) atLeast(numbers ...int) bool { return slices.Compare(v, numbers) >= 0 }
