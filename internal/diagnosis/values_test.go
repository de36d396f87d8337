package diagnosis

import (
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/transport/status"
)

func TestTheRemedyForValuesNamesOnlyCallsThatCarryThem(t *testing.T) {
	for call, want := range map[string]string{"SendValue": "in a goroutine", "RecvValue": "in a goroutine", "BcastValue": "the same collectives"} {
		edge := cycleEdge{wait: status.Wait{Call: call}}
		if got := remedy([]cycleEdge{edge, edge}); !strings.Contains(got, want) {
			t.Errorf("%s: got %q", call, got)
		}
	}
}
