package ports

import "testing"

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"50000-50100", "1:65535", " 80 ", "0-1", "9-8", "65536"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(r.String()); err != nil || again != r || r.Len() < 1 {
			t.Fatalf("%q is %v, which reads as %v: %v", text, r, again, err)
		}
	})
}
