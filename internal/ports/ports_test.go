package ports

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]Range{"5-9": {5, 9}, "5 : 9": {5, 9}, "65535": {65535, 65535}} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "0-5", "9-5", "1-65536", "-5", "a-b", "1-2-3"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v; want an error", text, got)
		}
	}
}
