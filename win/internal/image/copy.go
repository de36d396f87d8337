package image

import (
	"context"
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// CopyTo completes the image in memory, which starts with the bytes that were built in place and is zero after them.
// Every slice in the image has no spare capacity, so that append copies it.
func (c *Copier) CopyTo(ctx context.Context, memory []byte) (Header, error) {
	const maxWorkers, minChunksPerWorker = 8, 16
	c.header.Base = uint64(elem.Address(memory))
	chunks := c.marks.chunks
	var claimed atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), maxWorkers, len(chunks)/minChunksPerWorker+1) {
		workers.Go(func() {
			for i := claimed.Add(1) - 1; i < int64(len(chunks)) && ctx.Err() == nil; i = claimed.Add(1) - 1 {
				c.copyChunk(chunks[i], memory)
			}
		})
	}
	workers.Wait()
	if err := ctx.Err(); err != nil {
		return Header{}, err
	}
	for _, address := range c.monotonicTimes {
		copied := timeAt(elem.Address(memory) + c.offsetOf(address))
		*copied = copied.Round(0)
	}
	runtime.KeepAlive(c.root)
	return c.header, nil
}

// copyChunk may run for several chunks at once.
func (c *Copier) copyChunk(from *chunk, memory []byte) {
	words := elem.Slice[uintptr](memory)
	for in := range sections {
		s := &from.sections[in]
		next := s.start
		for i, marks := range &s.marks {
			for marks != 0 {
				first := bits.TrailingZeros64(marks)
				run := bits.TrailingZeros64(^(marks >> first))
				copyWords(words[next:next+run], from.address+uintptr(64*i+first)*wordBytes)
				next += run
				marks &= marks + 1<<first // the carry clears the run
			}
		}
	}
	c.adjustPointers(from, words, c.header.bitmap(memory))
}

// adjustPointers makes the copies of a chunk's pointers point into the image, and records them in the image's bitmap.
func (c *Copier) adjustPointers(from *chunk, words []uintptr, imageBitmap []uint64) {
	s, firstIndex := &from.sections[withPointers], int(c.header.PointersStart/wordBytes)
	// A block of the image's bitmap may have bits from two chunks, so it is collected here and then stored atomically.
	var collected uint64
	var collectedFor int
	store := func() {
		if collected != 0 {
			atomic.OrUint64(&imageBitmap[collectedFor], collected)
		}
	}
	for block := range uintptr(chunkBlocks) {
		for pointers := from.pointers[block]; pointers != 0; pointers &= pointers - 1 {
			index := s.indexOf(block, pointers&-pointers)
			words[index] = uintptr(c.header.Base) + c.offsetOf(words[index])
			if at := (index - firstIndex) / 64; at != collectedFor {
				store()
				collected, collectedFor = 0, at
			}
			collected |= 1 << (uint(index-firstIndex) % 64)
		}
		for capacities := from.capacities[block]; capacities != 0; capacities &= capacities - 1 {
			// The length is read from the source, since it may lie in the chunk before, which may not have been copied yet.
			capacity := from.address + (64*block+uintptr(bits.TrailingZeros64(capacities)))*wordBytes
			words[s.indexOf(block, capacities&-capacities)] = wordAt(capacity - wordBytes)
		}
	}
	store()
}
