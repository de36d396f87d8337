package match

import (
	"encoding/binary"
	"iter"

	"github.com/onecopy-hpc/onecopy/internal/elem"
)

// Frame is the header of everything that travels between ranks. Links carry it as these 32 bytes, little-endian:
//
//	0      1       2        4         8     12     16     24   32
//	| Kind | Flags | layout | Channel | Tag | size | Size | ID |
//
// The fields layout and size are the two parts of Elem. Size bytes of payload follow a header of kind Eager, Data,
// Want or None.
type Frame struct {
	Kind    Kind
	Flags   Flags
	Channel uint32 // the channel's number at the rank that receives the message
	Tag     int32
	Elem    elem.Datatype
	Size    uint64
	ID      uint64 // identifies a message whose sender awaits a reply; chosen by that sender
}

// FrameSize is the length of an encoded Frame.
const FrameSize = 32

// Kind says what a frame means.
type Kind uint8

// The kinds of frames. S marks those that the sender of a message sends, and R those that its receiver sends.
const (
	Eager   Kind = iota + 1 // S: a message with its data; costs credit, and is synchronous if it has an ID
	RTS                     // S: ready to send, the envelope of a message without its data; costs credit
	CTS                     // R: clear to send, a receive has matched message ID
	Data                    // S: the next Size bytes of message ID
	FIN                     // R: message ID is finished
	Retract                 // S: drop message ID unless a receive has matched it
	Abort                   // S: drop message ID even if a receive has matched it
	Refuse                  // R: message ID is dropped
	Grant                   // R: the credit limit is now Size blocks
	Reclaim                 // R: return your unused credit
	Return                  // S: I return Size blocks of credit
	Stalled                 // S: I am out of credit and hold a message with this Channel and Tag; more may follow
	Want                    // R: do you hold a match for one of these patterns?
	Offer                   // S: yes, message ID matches
	None                    // S: no; the payload lists the keys of held messages that I have not announced yet
	Decline                 // R: keep holding the offered message
	Watch                   // either side: when you close Channel, send Closed for my channel ID
	Closed                  // either side: I have closed my side of Channel

	// FirstLinkKind and the kinds above it are for the links' own frames, which links never pass to Receive.
	FirstLinkKind Kind = 128
)

// Flags qualify a frame.
type Flags uint8

const (
	flagEagerSized Flags = 1 << iota // RTS, Offer: the message would have been eager if the sender had had credit
	flagFirst                        // Offer: no earlier message of the same channel is held
	flagEmpty                        // None, Closed: the sender holds no message for this receiver
	flagDraining                     // Closed: the messages that I have sent can still be received
	flagFresh                        // Want: no older receive or probe is posted, so None need not list any key
	flagUnlisted                     // None: more held messages remain to be listed
	flagExposed                      // RTS: the receiver may fetch the data itself (rget.go)
	flagMatched                      // Refuse: a receive had matched the message and has failed, so the send cannot count as cancelled
)

// The payload of a Want or a None is a list of keys, each a channel and a tag of 4 bytes.
const (
	keySize      = 8
	maxWantBatch = 256
	// maxListing is the most keys in a None. It is small because the receiver looks up each listed key again for every
	// Want, until the next None.
	maxListing = 16
	// maxKeys is the most patterns in a Want: a full batch, and one receive for each key of a None and of two Stalled.
	maxKeys = maxWantBatch + maxListing + 2
)

func appendKey(list []byte, k key) []byte {
	return binary.LittleEndian.AppendUint64(list, uint64(uint32(k.from))|uint64(k.tag)<<32)
}

// keysOf yields the keys of a payload. It skips a key with a negative channel number, which no channel has and which
// could be mistaken for a wildcard.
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

// PayloadSize returns how many bytes of payload follow the header.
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
