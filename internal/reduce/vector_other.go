//go:build !amd64

package reduce

const vectorStep = 128

func applyVectors[T Number](Kind, []T, []T, []T) int { return 0 }
