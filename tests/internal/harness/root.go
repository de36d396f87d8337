package harness

import (
	"strings"
	"testing"
)

// Root returns the top directory of the repository.
func Root(t testing.TB) string {
	t.Helper()
	return strings.TrimSpace(Succeed(t, []string{"go", "list", "-m", "-f", "{{.Dir}}", module}).Stdout)
}
