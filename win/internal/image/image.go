// Package image copies a Go value, with all that it points to, into one block of memory. The pointers in that image are real
// addresses within it. So a process that maps the image at the same address reads it as an ordinary value, and its garbage
// collector ignores it.
//
//	| arrays built in place | words without pointers | objects that hold pointers | pointer bitmap |
//	0                                                PointersStart                PointersEnd
//
// The bitmap has a bit for each word from PointersStart to PointersEnd, which is set if that word is a pointer and not nil.
// With it the image can be relocated to another address, and only the pages between those two offsets change.
//
// The copy works as a mark-compact collector does. [Measure] marks every word that the value reaches in bitmaps (marks.go), guided by
// a description of each type (types.go). [Copier.CopyTo] then copies the marked words in the order of their addresses. A word's
// place in the image is the number of marked words before it, so whatever overlaps in the value overlaps in the image too.
package image

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// FormatVersion changes with the layout of images, and with the layout or the hash function of package hashtable.
const FormatVersion = 1

const wordBytes = 8

// Header describes an image. It travels beside the image, and is not part of it. Offsets are in bytes.
type Header struct {
	Base                       uint64 // the address that the image's pointers assume
	Root                       int64  // the offset of the value itself
	PointersStart, PointersEnd int64
}

// Bytes returns the size of the image, which is not 0.
func (h Header) Bytes() int { return max(int(h.PointersEnd)+h.bitmapWords()*wordBytes, wordBytes) }

func (h Header) bitmapWords() int { return int((h.PointersEnd-h.PointersStart)/wordBytes+63) / 64 }

// IsValid reports whether the offsets are in order, for a root of so many bytes and an image of at most maxBytes.
func (h Header) IsValid(rootBytes, maxBytes int) bool {
	return h.Root >= 0 && h.PointersStart >= 0 && h.PointersStart <= h.PointersEnd && h.PointersEnd <= int64(maxBytes) &&
		h.Root <= h.PointersEnd-int64(rootBytes) && (h.PointersStart|h.PointersEnd)%wordBytes == 0
}

// IsAt reports whether the image's pointers are right for the memory in which it lies.
func (h Header) IsAt(memory []byte) bool { return h.Base == uint64(elem.Address(memory)) }

func (h Header) bitmap(memory []byte) []uint64 {
	return elem.Slice[uint64](memory[h.PointersEnd:])[:h.bitmapWords()]
}

// Relocate makes the pointers of an image right for the memory in which it lies, and updates Base.
func (h *Header) Relocate(memory []byte) {
	if h.IsAt(memory) {
		return
	}
	distance := uint64(elem.Address(memory)) - h.Base
	words := elem.Slice[uint64](memory[h.PointersStart:h.PointersEnd])
	for i, pointers := range h.bitmap(memory) {
		for ; pointers != 0; pointers &= pointers - 1 {
			words[64*i+bits.TrailingZeros64(pointers)] += distance
		}
	}
	h.Base += distance
}
