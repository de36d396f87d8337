//go:build system

package prometheus

import (
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

func TestEachAlertFiresOnlyWhenItShould(t *testing.T) {
	harness.Succeed(t, []string{"promtool", "check", "rules", "--lint-fatal", harness.Root(t) + "/packaging/monitoring/alerts.yml"})
	harness.Succeed(t, []string{"promtool", "test", "rules", "testdata/alerts_test.yml"})
}
