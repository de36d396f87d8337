package size

import (
	"math"
	"testing"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"4096", "64k", " 1.5 GiB\r\n", ".5T", "7.9E", "8E", "-1", "1e9"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		bytes, err := Parse(text)
		if err != nil {
			return
		}
		if bytes < 0 {
			t.Fatalf("%q is %d", text, bytes)
		}
		// Format keeps one decimal, so it may be off by a twentieth. Halving keeps it from rounding up past the limit.
		bytes /= 2
		again, err := Parse(Format(bytes))
		if err != nil || math.Abs(float64(again-bytes)) > float64(bytes)/19 {
			t.Fatalf("%d prints as %q, which reads as %d: %v", bytes, Format(bytes), again, err)
		}
	})
}
