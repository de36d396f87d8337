package codec

import "slices"

// maxKeptEntries is the capacity of the longest list that an encoder keeps for its next message.
const maxKeptEntries = 32

// emptied returns a list for the next message, whose memory is zeroed.
func emptied[T any](list []T) []T {
	if cap(list) > maxKeptEntries {
		return nil
	}
	clear(list[:cap(list)])
	return list[:0]
}

// push is append for a list that may get very long. It doubles the capacity, where append would add a quarter.
func push[T any](list []T, entry T) []T {
	if len(list) == cap(list) {
		list = slices.Grow(list, max(len(list), 4))
	}
	return append(list, entry)
}
