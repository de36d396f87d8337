package image

import (
	"cmp"
	"math/bits"
	"slices"
)

// The marks of this process's memory are kept in chunks, and only for the chunks that the value reaches.
const (
	chunkBytes  = 256 << 10
	chunkWords  = chunkBytes / wordBytes
	chunkBlocks = chunkWords / 64
	allOnes     = ^uint64(0)
)

// bitmap has a bit for each word of a chunk. Each of its integers stands for a block of 64 words.
type bitmap [chunkBlocks]uint64

// section is one of the two parts of an image into which words are copied.
type section uint8

const (
	plain        section = iota // words that were reached as strings, or as other types without pointers
	withPointers                // words that were reached as part of a type with pointers
	sections
)

// chunk holds what is known about chunkBytes of this process's memory.
type chunk struct {
	address    uintptr
	sections   [sections]chunkSection
	pointers   bitmap // the words that are pointers, and not nil
	capacities bitmap // the words that are the capacity of a slice
}

// chunkSection is the words of a chunk that go into one section.
type chunkSection struct {
	marks bitmap
	full  int // how many blocks of marks are all ones, so that a range that is marked again can skip the chunk
	// These fields are set by place.
	start  int                 // the index of the first marked word among the words of the image
	before [chunkBlocks]uint16 // how many words are marked in the earlier blocks of marks
}

// locate returns the block and the bit that stand for an address in its chunk's bitmaps.
func locate(address uintptr) (block uintptr, bit uint64) {
	return address / (64 * wordBytes) % chunkBlocks, 1 << (address / wordBytes % 64)
}

func (b *bitmap) set(address uintptr) {
	block, bit := locate(address)
	b[block] |= bit
}

// indexOf returns the index, among the words of the image, of the marked word for which a bit of a block stands.
func (s *chunkSection) indexOf(block uintptr, bit uint64) int {
	return s.start + int(s.before[block]) + bits.OnesCount64(s.marks[block]&(bit-1))
}

// chunkTable finds a chunk by an address. It is a hash table with linear probing, which is several times faster here than a built-in map.
type chunkTable struct {
	slots  []*chunk // the length is a power of two
	chunks []*chunk
}

func (t *chunkTable) slotOf(address uintptr) **chunk {
	const fibonacci = 0x9e3779b97f4a7c15 // spreads consecutive chunks evenly
	for i, _ := bits.Mul64(uint64(address/chunkBytes)*fibonacci, uint64(len(t.slots))); ; i++ {
		if slot := &t.slots[i&uint64(len(t.slots)-1)]; *slot == nil || (*slot).address == address&^(chunkBytes-1) {
			return slot
		}
	}
}

// at returns the chunk of an address, and adds it if it is new.
func (t *chunkTable) at(address uintptr) *chunk {
	if c := *t.slotOf(address); c != nil {
		return c
	}
	return t.add(address)
}

func (t *chunkTable) add(address uintptr) *chunk {
	added := &chunk{address: address &^ (chunkBytes - 1)}
	t.chunks = append(t.chunks, added)
	*t.slotOf(address) = added
	if 4*len(t.chunks) > len(t.slots) {
		t.slots = make([]*chunk, 4*len(t.slots))
		for _, c := range t.chunks {
			*t.slotOf(c.address) = c
		}
	}
	return added
}

// mark marks the words that hold the addresses from start to before end. It returns a range of addresses that covers the words that were
// not marked before, which is empty if there were none. It may stop after a run of such words, so the caller goes on from newEnd.
func (t *chunkTable) mark(in section, start, end uintptr) (newStart, newEnd uintptr) {
	const blockBytes = 64 * wordBytes
	for start < end {
		s := &t.at(start).sections[in]
		chunkEnd := min(end, start|(chunkBytes-1)+1)
		if s.full == chunkBlocks && newEnd != 0 {
			break
		}
		for start < chunkEnd && s.full < chunkBlocks {
			block, firstBit := locate(start)
			first := start &^ (blockBytes - 1)
			start = min(chunkEnd, first+blockBytes)
			_, lastBit := locate(start - 1)
			added := (lastBit<<1 - firstBit) &^ s.marks[block]
			if added == 0 && newEnd != 0 {
				return newStart, newEnd
			}
			if added == 0 {
				continue
			}
			s.marks[block] |= added
			if s.marks[block] == allOnes {
				s.full++
			}
			if newEnd == 0 {
				newStart = first + uintptr(bits.TrailingZeros64(added))*wordBytes
			}
			newEnd = first + uintptr(bits.Len64(added))*wordBytes
		}
		start = chunkEnd
	}
	return newStart, newEnd
}

// place gives the marked words their indexes in the image, from first on. It returns where each section ends.
// A word with both marks, such as an integer field that something points to, stays with the struct around it.
func (t *chunkTable) place(first int) (ends [sections]int) {
	slices.SortFunc(t.chunks, func(a, b *chunk) int { return cmp.Compare(a.address, b.address) })
	next := first
	for in := range sections {
		for _, c := range t.chunks {
			s := &c.sections[in]
			s.start = next
			for i := range s.marks {
				if in == plain {
					s.marks[i] &^= c.sections[withPointers].marks[i]
				}
				s.before[i] = uint16(next - s.start)
				next += bits.OnesCount64(s.marks[i])
			}
		}
		ends[in] = next
	}
	return ends
}

// offsetOf returns the offset in the image to which place has assigned an address. It reports false if the address is not marked.
func (t *chunkTable) offsetOf(address uintptr) (offset uintptr, marked bool) {
	c := *t.slotOf(address)
	if c == nil {
		return 0, false
	}
	block, bit := locate(address)
	s := &c.sections[plain]
	if s.marks[block]&bit == 0 {
		s = &c.sections[withPointers]
	}
	return uintptr(s.indexOf(block, bit))*wordBytes + address%wordBytes, s.marks[block]&bit != 0
}
