package size

import (
	"math"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "7B": 7, "64k": 64 * KiB, "\t16 MiB\r\n": 16 * MiB, "16mb": 16 * MiB, "1.5G": 1536 * MiB,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "M", "1,5G", "12 apples", "8E", "1e3", "NaN"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %d; want an error", text, got)
		}
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1536: "1.5 KiB", 700 * MiB: "700 MiB", GiB - 1: "1 GiB", 3500 * MiB: "3.4 GiB",
		-2 * MiB: "-2 MiB", math.MaxInt64: "8 EiB",
	} {
		if got := Format(bytes); got != want {
			t.Errorf("Format(%d) = %q; want %q", bytes, got, want)
		}
	}
}
