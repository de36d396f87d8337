//go:build system

package rules

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// statements runs one drain, and returns how many statements the machine executed.
func statements(t *testing.T, binary, drain string, length int) (total int) {
	profile := filepath.Join(t.TempDir(), "profile")
	out, err := exec.Command(binary, "-test.run=^Test(Drain|OpenOperations)$/^"+drain+"$", "-drain="+strconv.Itoa(length), "-test.coverprofile="+profile).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	text, err := os.ReadFile(profile)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 { // block, its statements, times run
			size, _ := strconv.Atoi(fields[1])
			runs, _ := strconv.Atoi(fields[2])
			total += size * runs
		}
	}
	if total < length {
		t.Fatalf("%d statements cannot have drained %d messages", total, length)
	}
	return total
}

func TestDrainingIsLinear(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "match.test")
	if out, err := goTest("-c", "-covermode=count", "-o", binary); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	const short, long = 1000, 16000
	for _, place := range []string{"queued", "held"} {
		for _, order := range []string{"source", "tag", "wildcard", "posted", "behind", "receives", "backlog", "nonmembers", "probes", "housekeeping", "holes", "retractions"} {
			drain := place + "-" + order
			few, many := statements(t, binary, drain, short)/short, statements(t, binary, drain, long)/long
			t.Logf("%s: %d statements a message among %d, and %d among %d", drain, few, short, many, long)
			if many > few+few/10 {
				t.Errorf("%s: a message costs more in a longer queue", drain)
			}
		}
	}
}
