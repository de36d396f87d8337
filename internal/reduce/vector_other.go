//go:build !amd64

package reduce

func applyVectors[T Reducible](Kind, []T, []T, []T) int { return 0 }
