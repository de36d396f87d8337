package agent

import (
	"encoding/json"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// sendStatusPages tells the controller what this node's ranks are doing. It reads the status pages of all descendants,
// because a rank may be the child of a wrapper script.
func (a *agent) sendStatusPages() {
	var pids []int
	for _, process := range descendants() {
		pids = append(pids, process.PID)
	}
	data, _ := json.Marshal(diagnosis.Observe(procfs.DefaultMountPoint, pids)) // every Rank can be encoded
	a.controller.Send(wire.Frame{Kind: wire.StatusPages, Rank: a.spec.First, Data: data})
}
