package match

import (
	"math/bits"

	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// store is the allocator for unexpected messages. Its memory is outside the Go heap, because the garbage collector
// would double the messages' cost and keep the memory long after a burst. It is a first-fit bitmap allocator of blocks,
// which are also the unit of credit. A message takes one or more extents, each a run of adjacent blocks, so
// fragmentation never makes an allocation fail:
//
//	first extent:  | extent | rest of message | data ...
//	later extents: | extent | data ...
type store struct {
	memory      []byte
	used        []uint64 // a bit for each block; grows with use
	full        []uint64 // a bit for each word of used that has no free block, so that a search skips 64 at a time
	firstFree   int      // no word of used before this one has a free block
	blocksInUse int

	recentWords int  // one more than the highest word of used that was allocated from since the last trim
	untrimmed   bool // some free blocks may still be resident
}

const (
	blockSize     = 256
	wordBits      = 64
	allSet        = ^uint64(0)
	blocksPerWord = wordBits
	extentSize    = 16
	messageSize   = 128
)

// extent is the header of a run of blocks. Extents and messages live in the store's memory, which the garbage
// collector does not scan, so they must never point into the Go heap.
type extent struct {
	next          *extent
	first, blocks uint32
}

// message is the header of an unexpected message: an eager message, which its data follows, or an RTS.
type message struct {
	extent
	item[message]
	envelope
}

// envelope describes a message to its receiver.
type envelope struct {
	size int
	id   uint64 // the Frame.ID, which is 0 only for an eager message that is not synchronous
	// The datatype is stored as its two parts, so that flags and kind fit in the same word.
	elemSize   uint32
	elemLayout uint16
	flags      Flags
	kind       Kind // Eager, RTS or Offer
}

func newEnvelope(kind Kind, size int, id uint64, datatype elem.Datatype, flags Flags) envelope {
	return envelope{size: size, id: id, elemSize: uint32(datatype.Size()), elemLayout: datatype.Layout(), flags: flags, kind: kind}
}

func (e *envelope) datatype() elem.Datatype { return elem.NewDatatype(e.elemSize, e.elemLayout) }

// cost returns the credit, in blocks, for a message with data bytes. It is enough even if no two blocks are adjacent.
func cost(data int) uint64 {
	const usable = blockSize - extentSize
	return uint64(messageSize-extentSize+data+usable-1) / usable
}

// stored returns the bytes of data that the receiver keeps with the envelope.
func (e *envelope) stored() int {
	if e.kind != Eager {
		return 0
	}
	return e.size
}

// allocate makes room for a message. The sender's credit guarantees that there is some.
func (s *store) allocate(k key, e envelope) *message {
	need := int(cost(e.stored()))
	s.blocksInUse += need
	first, blocks := s.takeRun(need)
	msg := messageAt(s.memory[first*blockSize:])
	msg.key, msg.owner, msg.envelope = k, msg, e
	for last := &msg.extent; ; last = last.next {
		last.first, last.blocks = uint32(first), uint32(blocks)
		need -= blocks
		if need == 0 {
			return msg
		}
		first, blocks = s.takeRun(need)
		last.next = extentAt(s.memory[first*blockSize:])
	}
}

// takeRun allocates the lowest free block, and the free blocks right after it in the same word, up to most in all.
func (s *store) takeRun(most int) (first, blocks int) {
	if s.firstFree == len(s.used) || s.used[s.firstFree] == allSet {
		s.findFreeWord()
	}
	word := &s.used[s.firstFree]
	start := bits.TrailingZeros64(^*word)
	blocks = min(most, bits.TrailingZeros64(*word>>start), blocksPerWord-start)
	*word |= runMask(start, blocks)
	if *word == allSet {
		s.full[s.firstFree/wordBits] |= 1 << (s.firstFree % wordBits)
	}
	s.recentWords = max(s.recentWords, s.firstFree+1)
	return s.firstFree*blocksPerWord + start, blocks
}

// findFreeWord moves firstFree to the lowest word with a free block, which may be a new one.
func (s *store) findFreeWord() {
	i := s.firstFree / wordBits
	for i < len(s.full) && s.full[i] == allSet {
		i++
	}
	if i == len(s.full) {
		s.full = append(s.full, 0)
	}
	s.firstFree = i*wordBits + bits.TrailingZeros64(^s.full[i])
	if s.firstFree == len(s.used) {
		s.used = append(s.used, 0)
	}
}

func runMask(start, blocks int) uint64 { return allSet >> (blocksPerWord - blocks) << start }

func (s *store) free(msg *message) {
	for e := &msg.extent; e != nil; e = e.next {
		word := int(e.first / blocksPerWord)
		if s.used[word] == allSet {
			s.full[word/wordBits] &^= 1 << (word % wordBits)
		}
		s.used[word] &^= runMask(int(e.first%blocksPerWord), int(e.blocks))
		s.firstFree = min(s.firstFree, word)
		s.blocksInUse -= int(e.blocks)
	}
	s.untrimmed = true
}

// storeCursor walks the data of a stored message.
type storeCursor struct {
	rest []byte // of the current extent
	next *extent
}

func (s *store) dataOf(e *extent, skip int) storeCursor {
	start := int(e.first) * blockSize
	return storeCursor{s.memory[start+skip : start+int(e.blocks)*blockSize], e.next}
}

func (s *store) open(msg *message) storeCursor { return s.dataOf(&msg.extent, messageSize) }

// advance returns the next contiguous piece of a message's data, of at most n bytes, and moves the cursor past it.
func (s *store) advance(c *storeCursor, n int) []byte {
	if len(c.rest) == 0 {
		*c = s.dataOf(c.next, extentSize)
	}
	stretch := c.rest[:min(n, len(c.rest))]
	c.rest = c.rest[len(stretch):]
	return stretch
}

func (s *store) write(c *storeCursor, data []byte) {
	for len(data) > 0 {
		data = data[cpu.Copy(s.advance(c, len(data)), data):]
	}
}

func (s *store) read(msg *message, into []byte) {
	for c := s.open(msg); len(into) > 0; {
		into = into[copy(into, s.advance(&c, len(into))):]
	}
}

// trim calls release for each run of free words above the highest word that was allocated from since the last trim.
func (s *store) trim(release func(offset, length int)) {
	const wordSize = blocksPerWord * blockSize
	recent := s.recentWords
	s.recentWords = 0
	if !s.untrimmed {
		return
	}
	s.untrimmed = recent > 0
	for start := recent; start < len(s.used); start++ {
		end := start
		for end < len(s.used) && s.used[end] == 0 {
			end++
		}
		if end > start {
			release(start*wordSize, min(end*wordSize, len(s.memory))-start*wordSize)
		}
		if end == len(s.used) {
			s.used = s.used[:start]
			s.firstFree = min(s.firstFree, start)
		}
		start = end
	}
}
