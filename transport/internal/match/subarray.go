package match

import (
	"github.com/onecopy-hpc/onecopy/internal/cpu"
	"github.com/onecopy-hpc/onecopy/internal/strided"
)

// A subarray travels in the same frames as any other message, so the other side cannot tell it from a plain buffer.
// Its operation has a cursor, and uses Op.buf, and the payload of its queued frame, only for their lengths.
//
// The machine has no buffer for the packed form. A link packs a send into the room that it has (Writer.WritePacked), and a
// receive is unpacked from wherever the pieces of its payload lie. The peer cannot copy such data itself, so a send is never
// exposed, and a receive has no Destination and answers an exposed message with a CTS.

// SendSubarray is Send for a subarray of an array.
func (c *Channel) SendSubarray(array Buffer, layout *strided.Layout, rank, tag int) *Op {
	op := c.newSend(packedLength(array, layout), rank, tag)
	c.machine.attachCursor(op, array.Bytes, layout)
	c.startSend(op)
	return op
}

// RecvSubarray is Recv into a subarray of an array.
func (c *Channel) RecvSubarray(array Buffer, layout *strided.Layout, rank, tag int) *Op {
	op := c.newRecv(packedLength(array, layout), rank, tag)
	c.machine.attachCursor(op, array.Bytes, layout)
	c.startRecv(op)
	return op
}

// packedLength returns a buffer with the length and datatype of a subarray's packed form, but not its data.
func packedLength(array Buffer, layout *strided.Layout) Buffer {
	return Buffer{Bytes: array.Bytes[:layout.Size()], Elem: array.Elem}
}

// ReportAsSubarray makes Report name an operation SendSubarray or RecvSubarray.
func (op *Op) ReportAsSubarray() { op.reportedAsSubarray = true }

func (m *Machine) attachCursor(op *Op, array []byte, layout *strided.Layout) {
	op.cursor = takeFree(&m.freeCursors)
	op.cursor.Reset(array, layout)
}

func (m *Machine) releaseCursor(op *Op) {
	op.cursor.Release()
	if len(m.freeCursors) < maxFreeList {
		m.freeCursors = append(m.freeCursors, op.cursor)
	}
	op.cursor = nil
}

// write is Writer.Write for a payload that is the next part of op's data, unless op is nil.
func (p *peer) write(head *Frame, payload []byte, op *Op) (taken int, ok bool) {
	if op != nil && op.cursor != nil {
		return p.link.WritePacked(head, op.cursor, len(payload))
	}
	return p.link.Write(head, payload)
}

// copyPayload returns a copy of a payload that is the next part of a send's data.
func (op *Op) copyPayload(payload []byte) []byte {
	copied := make([]byte, len(payload))
	if op.cursor != nil {
		op.cursor.Pack(copied)
	} else {
		copy(copied, payload)
	}
	return copied
}

// fill adds the next piece of its message to a receive.
func (op *Op) fill(piece []byte) {
	if op.cursor != nil {
		op.cursor.Unpack(piece)
	} else {
		cpu.Copy(op.buf[op.moved:], piece)
	}
	op.moved += len(piece)
}

// readStored fills a receive with the data of a stored message.
func (m *Machine) readStored(msg *message, op *Op) {
	if op.cursor == nil {
		m.store.read(msg, op.buf)
		return
	}
	for at := m.store.open(msg); op.moved < len(op.buf); {
		op.fill(m.store.advance(&at, len(op.buf)-op.moved))
	}
}

// storeReceived writes what a receive has got so far to the store.
func (m *Machine) storeReceived(op *Op, at *storeCursor) {
	if op.cursor == nil {
		m.store.write(at, op.buf[:op.moved])
		return
	}
	op.cursor.Rewind()
	for left := op.moved; left > 0; {
		piece := m.store.advance(at, left)
		op.cursor.Pack(piece)
		left -= len(piece)
	}
}

// fetchSubarray is Fetch for the receive of a subarray. It fetches only a buffered message, which is short and has no other way to come.
func (p *peer) fetchSubarray(op *Op, id uint64) bool {
	if id&BufferedID == 0 {
		return false
	}
	packed := make([]byte, len(op.buf))
	fetched := p.fetcher.Fetch(id, packed)
	if fetched {
		op.fill(packed)
	}
	return fetched
}
