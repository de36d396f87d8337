package strided

import "encoding/binary"

// An encoded Layout is a list of little-endian 64-bit words:
//
//	| first | run length | depth | steps | stride | steps | stride | ...
//
// with one pair for each loop, from the innermost outwards. A loop has at least 2 steps, so there are fewer than 64 loops.

// Append adds the encoded form of a layout that is not empty to b.
func (l *Layout) Append(b []byte) []byte {
	b = appendWords(b, l.first, l.runLength(), l.depth)
	loops := l.loops()
	for i, this := range loops {
		packed := l.size
		if i+1 < len(loops) {
			packed = loops[i+1].packed
		}
		b = appendWords(b, packed/this.packed, this.stride)
	}
	return b
}

func appendWords(b []byte, words ...int) []byte {
	for _, word := range words {
		b = binary.LittleEndian.AppendUint64(b, uint64(word))
	}
	return b
}

// Decode returns the layout at the start of b, and the rest of b. It reports false unless the layout's runs are in
// rising order and lie within an array of arrayBytes, so b need not be trusted. The result has no ArrayLen.
func Decode(b []byte, arrayBytes int) (l Layout, rest []byte, ok bool) {
	// next returns the next word, or -1 if b has ended.
	next := func() int {
		if len(b) < 8 {
			return -1
		}
		word := int(binary.LittleEndian.Uint64(b))
		b = b[8:]
		return word
	}
	l.first = next()
	l.size = next()
	depth := next()
	if l.first < 0 || l.size <= 0 || depth < 0 || l.size > arrayBytes-l.first {
		return Layout{}, nil, false
	}
	l.end = l.first + l.size
	for range depth {
		steps := next()
		stride := next()
		if steps < 2 || stride < l.end-l.first || steps-1 > (arrayBytes-l.end)/stride {
			return Layout{}, nil, false
		}
		l.addLoop(loop{stride: stride, packed: l.size})
		l.size *= steps
		l.end += (steps - 1) * stride
	}
	return l, b, true
}
