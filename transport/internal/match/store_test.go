package match

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func (s *store) keep(data []byte) *message {
	msg := s.allocate(key{}, envelope{kind: Eager, size: len(data), elemSize: 1})
	c := s.open(msg)
	s.write(&c, data[:len(data)/3])
	s.write(&c, data[len(data)/3:])
	return msg
}

func (s *store) holds(msg *message, want []byte) bool {
	got := make([]byte, msg.size)
	s.read(msg, got)
	return bytes.Equal(got, want)
}

func randomBytes(r *rand.Rand, n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(r.Uint32())
	}
	return data
}

func TestMessageFitsItsCostThoughNoTwoBlocksAreAdjacent(t *testing.T) {
	const blocks = 200
	s := &store{memory: make([]byte, blocks*blockSize)}
	var small []*message
	for i := range blocks {
		small = append(small, s.keep(bytes.Repeat([]byte{byte(i)}, blockSize-messageSize)))
	}
	for i := 0; i < blocks; i += 2 {
		s.free(small[i])
	}
	size := blocks/2*(blockSize-extentSize) - (messageSize - extentSize)
	if cost(size) != blocks/2 || cost(size+1) != blocks/2+1 {
		t.Fatalf("%d bytes cost %d blocks, and one more %d", size, cost(size), cost(size+1))
	}
	data := randomBytes(rand.New(rand.NewPCG(1, 0)), size)
	if !s.holds(s.keep(data), data) || s.blocksInUse != blocks {
		t.Error("the scattered message is wrong, or does not fill the store")
	}
	for i := 1; i < blocks; i += 2 {
		if !s.holds(small[i], bytes.Repeat([]byte{byte(i)}, blockSize-messageSize)) {
			t.Fatalf("it overwrote the message in block %d", i)
		}
	}
}

func TestStoreKeepsMessagesThroughChurnAndTrimming(t *testing.T) {
	const blocks = 5*blocksPerWord + 7
	r := rand.New(rand.NewPCG(2, 0))
	s := &store{memory: make([]byte, blocks*blockSize)}
	var messages []*message
	var contents [][]byte
	for step := range 20_000 {
		size := r.IntN(1 << r.IntN(16))
		if growing := step/200%2 == 0; growing == (r.IntN(5) > 0) && s.blocksInUse+int(cost(size)) <= blocks {
			data := randomBytes(r, size)
			messages, contents = append(messages, s.keep(data)), append(contents, data)
		} else if len(messages) > 0 {
			i := r.IntN(len(messages))
			if !s.holds(messages[i], contents[i]) {
				t.Fatalf("step %d: a message has changed", step)
			}
			s.free(messages[i])
			messages, contents = slices.Delete(messages, i, i+1), slices.Delete(contents, i, i+1)
		}
		if r.IntN(5) == 0 {
			s.trim(func(offset, length int) { clear(s.memory[offset : offset+length]) })
		}
	}
}

func TestTrimReleasesABurstOnceAndSparesWhatIsInUse(t *testing.T) {
	const blocks, word = 4*blocksPerWord + 7, blocksPerWord * blockSize
	s := &store{memory: make([]byte, blocks*blockSize)}
	expect := func(when string, want ...int) {
		t.Helper()
		var got []int
		s.trim(func(offset, length int) { got = append(got, offset, offset+length) })
		if !slices.Equal(got, want) {
			t.Fatalf("%s: released the ranges %v, want %v", when, got, want)
		}
	}
	var burst []*message
	for range blocks {
		burst = append(burst, s.keep(nil))
	}
	straggler := burst[2*blocksPerWord]
	for _, msg := range burst {
		if msg != straggler {
			s.free(msg)
		}
	}
	expect("just after the burst")
	s.free(s.keep(nil))
	expect("with light traffic", word, 2*word, 3*word, len(s.memory))
	s.free(straggler)
	expect("when empty", 0, 3*word)
	expect("when idle")
}
