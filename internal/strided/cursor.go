package strided

// Cursor is a position in the packed form of a subarray, for a message that is packed or unpacked piece by piece.
type Cursor struct {
	layout Layout
	array  []byte
	offset int
}

// Reset puts the cursor at the start of a subarray.
func (c *Cursor) Reset(array []byte, layout *Layout) { c.layout, c.array, c.offset = *layout, array, 0 }

// Rewind puts the cursor back at the start of its subarray.
func (c *Cursor) Rewind() { c.offset = 0 }

// Release makes the cursor stop referring to its array.
func (c *Cursor) Release() { c.array = nil }

// Pack fills piece with the next bytes of the subarray.
func (c *Cursor) Pack(piece []byte) {
	c.layout.Pack(piece, c.array, c.offset)
	c.offset += len(piece)
}

// Unpack writes piece to the next bytes of the subarray.
func (c *Cursor) Unpack(piece []byte) {
	c.layout.Unpack(c.array, piece, c.offset)
	c.offset += len(piece)
}
