package codec

import (
	"encoding/binary"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// MaxSize is the size of the largest message.
const MaxSize = size.GiB

// maxGrownBuffer is the size beyond which an output stops doubling its buffer, and only counts. So a value that is too
// large is refused before it takes memory, and any other is encoded again into a buffer of the right size.
const maxGrownBuffer = 32 * size.MiB

// output collects the bytes of a message. The encoder checks isTooLarge, so that a write need not return an error.
type output struct {
	buffer  *Buffer
	bytes   []byte // the part of buffer that is written
	dropped int    // the bytes that were only counted
}

func (o *output) reset(capacity int) {
	o.buffer = NewBuffer(capacity)
	o.bytes, o.dropped = o.buffer.Bytes[:0], 0
}

func (o *output) size() int        { return o.dropped + len(o.bytes) }
func (o *output) isTooLarge() bool { return o.size() > MaxSize }

// reserve makes room for n more bytes. If it reports false, it has counted them and emptied the buffer instead.
func (o *output) reserve(n int) bool { return n <= cap(o.bytes)-len(o.bytes) || o.grow(n) }

func (o *output) grow(n int) bool {
	needed := len(o.bytes) + n
	if o.dropped > 0 || needed > maxGrownBuffer {
		o.dropped = min(o.dropped+needed, MaxSize+1)
		o.bytes = o.bytes[:0]
		return false
	}
	larger := NewBuffer(max(needed+minBuffer, 2*len(o.bytes)))
	o.bytes = append(larger.Bytes[:0], o.bytes...)
	o.buffer.Release()
	o.buffer = larger
	return true
}

func write[S string | []byte](o *output, data S) {
	fits := o.reserve(len(data))
	if fits {
		o.bytes = append(o.bytes, data...)
	}
}

func (o *output) writeNumber(n uint64) {
	fits := o.reserve(binary.MaxVarintLen64)
	if fits {
		o.bytes = binary.AppendUvarint(o.bytes, n)
	}
}

func (o *output) writeString(s string) {
	o.writeNumber(uint64(len(s)))
	write(o, s)
}
