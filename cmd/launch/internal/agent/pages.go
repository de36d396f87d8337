package agent

import (
	"encoding/json"

	"github.com/prometheus/procfs"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/wire"
	"github.com/onecopy-hpc/onecopy/internal/diagnosis"
)

// sendPages tells the controller what this node's ranks are doing. A rank may be the child of a wrapper script.
func (a *agent) sendPages() {
	var pids []int
	for _, process := range descendants() {
		pids = append(pids, process.PID)
	}
	data, _ := json.Marshal(diagnosis.Observe(procfs.DefaultMountPoint, pids)) // every Rank can be encoded
	a.controller.Send(wire.Frame{Kind: wire.Pages, Rank: a.spec.First, Data: data})
}
