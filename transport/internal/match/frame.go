package match

import (
	"encoding/binary"
	"iter"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Frame is the head of everything that travels between ranks. Links carry it as these 32 bytes, little-endian:
//
//	0      1       2        4         8     12     16     24   32
//	| Kind | Flags | layout | Channel | Tag | size | Size | ID |
//
// Layout and size are the two parts of Elem.
// Size bytes of payload follow a frame of kind Eager, Data, Want or None.
type Frame struct {
	Kind    Kind
	Flags   Flags
	Channel uint32 // as the rank that receives the message numbers it
	Tag     int32
	Elem    elem.Datatype
	Size    uint64
	ID      uint64 // chosen by the sender of a message that waits for its receive
}

// FrameSize is the length of an encoded Frame.
const FrameSize = 32

// Kind says what a frame means.
type Kind uint8

// S is the sender of a message, and R its receiver.
const (
	Eager   Kind = iota + 1 // S: a whole message, on credit
	RTS                     // S: a message without its data, on credit
	CTS                     // R: a receive has matched message ID; send its data
	Data                    // S: the next Size bytes of message ID
	FIN                     // R: message ID is over and done with
	Retract                 // S: drop message ID if nothing has matched it
	Abort                   // S: message ID is withdrawn, matched or not
	Refuse                  // R: message ID is dropped
	Grant                   // R: the credit limit is now Size blocks
	Reclaim                 // R: give up your unused credit
	Return                  // S: Size blocks are given up
	Stalled                 // S: I hold a message with this Channel and Tag for lack of credit, and more may follow it
	Want                    // R: do you hold a match for one of these patterns?
	Offer                   // S: yes, this one
	None                    // S: no; and here are the keys of held messages that I have not listed yet
	Decline                 // R: keep the offered message for now
	Watch                   // tell me, as channel ID, when you close Channel
	Closed                  // I have closed my side of Channel

	// FirstLinkKind and those above it are for links to use among themselves. The machine never sees them arrive.
	FirstLinkKind Kind = 128
)

// Flags qualify a frame.
type Flags uint8

const (
	flagShort    Flags = 1 << iota // Envelope, Offer: with more credit it would have travelled whole
	flagFirst                      // Offer: no message of its channel is held before it
	flagEmpty                      // None, Closed: nothing is held at all
	flagDraining                   // Closed: the messages that I have sent can still be received
	flagFresh                      // Want: no older receive or probe is open, so None need list nothing
	flagUnlisted                   // None: more held messages are yet to be listed
	// FlagConcurrent tells a link that a Data frame's message is not the only one under way between the two ranks.
	FlagConcurrent
)

// The payload of a Want or a None is a list of keys, each a channel and a tag of 4 bytes.
const (
	keySize      = 8
	maxWantBatch = 256
	// maxListing is small, since the receiver looks up each listed key again for every question until a None.
	maxListing = 16
	// maxKeys is for a Want with a batch of entries, and a receive for each key of a None and of two Stalled.
	maxKeys = maxWantBatch + maxListing + 2
)

func appendKey(list []byte, k key) []byte {
	return binary.LittleEndian.AppendUint64(list, uint64(uint32(k.from))|uint64(k.tag)<<32)
}

// keysOf yields the keys of a list. No channel has a negative number, and none must pass for a wildcard.
func keysOf(list []byte) iter.Seq[key] {
	return func(yield func(key) bool) {
		for ; len(list) >= keySize; list = list[keySize:] {
			k := key{int32(binary.LittleEndian.Uint32(list)), int32(binary.LittleEndian.Uint32(list[4:]))}
			if k.from >= 0 && !yield(k) {
				return
			}
		}
	}
}

// PayloadSize returns how many bytes follow the frame.
func (f *Frame) PayloadSize() uint64 {
	if f.Kind == Eager || f.Kind == Data || f.Kind == Want || f.Kind == None {
		return f.Size
	}
	return 0
}

// Encode writes the frame to b.
func (f *Frame) Encode(b *[FrameSize]byte) {
	binary.LittleEndian.PutUint64(b[0:], uint64(f.Kind)|uint64(f.Flags)<<8|uint64(f.Elem.Layout())<<16|uint64(f.Channel)<<32)
	binary.LittleEndian.PutUint64(b[8:], uint64(uint32(f.Tag))|uint64(f.Elem.Size())<<32)
	binary.LittleEndian.PutUint64(b[16:], f.Size)
	binary.LittleEndian.PutUint64(b[24:], f.ID)
}

// Decode reads the frame from b.
func (f *Frame) Decode(b *[FrameSize]byte) {
	f.Kind, f.Flags = Kind(b[0]), Flags(b[1])
	f.Channel = binary.LittleEndian.Uint32(b[4:])
	f.Tag = int32(binary.LittleEndian.Uint32(b[8:]))
	f.Elem = elem.NewDatatype(binary.LittleEndian.Uint32(b[12:]), binary.LittleEndian.Uint16(b[2:]))
	f.Size = binary.LittleEndian.Uint64(b[16:])
	f.ID = binary.LittleEndian.Uint64(b[24:])
}
