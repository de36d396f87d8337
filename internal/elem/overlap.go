package elem

// Overlap reports whether two slices have a byte in common.
func Overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && Address(a) < Address(b)+uintptr(len(b)) && Address(b) < Address(a)+uintptr(len(a))
}
