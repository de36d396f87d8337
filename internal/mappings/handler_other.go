//go:build !amd64 && !arm64

package mappings

// explainFaults has no handler to install on this architecture.
func explainFaults() {}
