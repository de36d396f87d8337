package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
)

// ProbeCommand is the hidden subcommand with which shmtop measures a job on another node.
const ProbeCommand = "probe"

// orders is the JSON that a probe reads from its input. A closing follows, once the command has ended.
type orders struct {
	Interval   time.Duration
	Limit      int64
	Policy     guard.Policy
	ReportPath string
}

// closing tells the probes that the command has ended.
type closing struct {
	Status unix.WaitStatus
	// AwaitStep, unless empty, is a step whose tasks are measured to their end first.
	AwaitStep string
}

// bulletin is a line of JSON from a probe. The first has only the node, and says that measuring has begun.
type bulletin struct {
	Node    string
	Notice  string  `json:",omitempty"`
	Stopped bool    `json:",omitempty"`
	Result  *Result `json:",omitempty"`
	Basis   int64   `json:",omitempty"`
}

// Probe measures this node's part of the Slurm job that it runs in, for a shmtop run on another node.
func Probe(input io.Reader, output io.Writer) error {
	scope, found := accounting.OwnSlurmJob()
	if !found {
		return errors.New(noJobCgroup)
	}
	// Signals to the whole job are meant for its work.
	signal.Ignore(unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	guard.OutliveReaders()
	var told orders
	decoder, encoder, node := json.NewDecoder(input), json.NewEncoder(output), slurm.Here().Node
	if err := decoder.Decode(&told); err != nil {
		return fmt.Errorf("reading the orders of shmtop run: %w", err)
	}
	w := newWatcher(told.Interval)
	w.widen(scope)
	w.limit(told.Limit, told.Policy, func(text string) {
		_ = encoder.Encode(bulletin{Node: node, Notice: text, Stopped: w.stopped()}) // the last one is checked
	})
	ended := make(chan ending, 1)
	go func() {
		var last closing
		_ = decoder.Decode(&last) // if shmtop run has gone, so has its command
		ended <- ending{status: last.Status, awaitStep: last.AwaitStep}
	}()
	if err := encoder.Encode(bulletin{Node: node}); err != nil {
		return err
	}
	result := w.watch(ended)
	result.Host, _ = os.Hostname() // empty if it is unknown
	if told.ReportPath != "" {
		if err := writeReport(forHost(told.ReportPath, result.Host), result); err != nil {
			_ = encoder.Encode(bulletin{Node: node, Notice: "cannot write the report: " + err.Error()})
		}
	}
	return encoder.Encode(bulletin{Node: node, Result: result, Basis: result.basis})
}
