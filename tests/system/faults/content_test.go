//go:build system

package faults

import (
	"math/rand/v2"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// randomLength returns a number of words: mostly few, often next to a size at which the path changes, and at times MiBs.
func randomLength(rng *rand.Rand) int {
	const word = 8
	switch roll := rng.IntN(40); {
	case roll == 0:
		return rng.IntN(3 * size.MiB / word)
	case roll < 10:
		return (32*size.KiB<<rng.IntN(2))/word + rng.IntN(3) - 1
	default:
		return rng.IntN(1 << rng.IntN(16))
	}
}

// content is a message that its receiver can work out, and so check word by word. No two have the same key.
type content struct {
	key    uint64
	length int
}

func randomContent(rng *rand.Rand) content { return content{rng.Uint64(), randomLength(rng)} }

func (c content) word(i int) uint64 { return c.key * uint64(2*i+1) }

func (c content) words() []uint64 {
	words := make([]uint64, c.length)
	for i := range words {
		words[i] = c.word(i)
	}
	return words
}

func (c content) times(factor int) content { return content{c.key * uint64(factor), c.length} }

func (r *round) expectContent(what string, got []uint64, want content) {
	r.expect(len(got) == want.length, "%s has %d words, not %d", what, len(got), want.length)
	for i, word := range got {
		if word != want.word(i) {
			r.expect(false, "%s: word %d of %d is %#x, not %#x", what, i, len(got), word, want.word(i))
			return
		}
	}
}
