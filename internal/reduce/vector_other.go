//go:build !amd64

package reduce

func applyVectors[T Number](Kind, []T, []T, []T) int { return 0 }
