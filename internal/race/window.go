//go:build race

package race

import "sync"

// Part identifies one rank's part of an RMA window. That rank draws it at random, and tells the others.
type Part uint64

// parts holds the memory of each Part that has been published.
var parts sync.Map

// Publish lets the other ranks of this process find the memory of a part, until Unpublish.
func (p Part) Publish(memory []byte) {
	if inProcess.Load() {
		parts.Store(p, memory)
	}
}

// Unpublish undoes Publish.
func (p Part) Unpublish() { parts.Delete(p) }

// Memory returns what has been published for a part, or nil.
func (p Part) Memory() []byte {
	found, _ := parts.Load(p)
	memory, _ := found.([]byte)
	return memory
}
