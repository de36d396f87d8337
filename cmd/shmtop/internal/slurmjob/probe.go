package slurmjob

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/guard"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/report"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/slurm"
	"github.com/onecopy-hpc/onecopy/cmd/shmtop/internal/watch"
)

// ProbeCommand is the hidden subcommand with which shmtop measures a job on another node.
const ProbeCommand = "probe"

// In a report's path, anyHost stands for a probe's host name and anyShortHost for that name up to its first dot.
// No real path has a NUL in it.
const (
	anyShortHost = "\x00"
	anyHost      = anyShortHost + "." + anyShortHost
)

// probeRequest is the first JSON value that a probe reads from its input. A [watch.Exit] follows when the command has
// ended.
type probeRequest struct {
	watch.Options
	ReportPath string
}

// probeEvent is one line of JSON that a probe writes. The first event has only Node set, and says that measuring has
// begun.
type probeEvent struct {
	Node    string
	Notice  string `json:",omitempty"`
	Stopped bool   `json:",omitempty"`
	// SoFar is sent whenever the peak has grown, and Result is sent once, at the end.
	SoFar  *report.Report `json:",omitempty"`
	Result *report.Report `json:",omitempty"`
}

// Probe measures this node's part of the Slurm job that it runs in, for a shmtop run on another node.
func Probe(input io.Reader, output io.Writer) error {
	watch.ShrinkFootprint()
	// A signal that is sent to the whole job is meant for the job's own processes, so the probe must survive it.
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	signal.Ignore(unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	guard.SurviveSIGPIPE()
	var request probeRequest
	decoder := json.NewDecoder(input)
	if err := decoder.Decode(&request); err != nil {
		return fmt.Errorf("reading the request of shmtop run: %w", err)
	}
	var sending sync.Mutex
	node := slurm.Here().Node
	send := func(event probeEvent) error {
		sending.Lock()
		defer sending.Unlock()
		event.Node = node
		return json.NewEncoder(output).Encode(event)
	}
	var watcher *watch.Watcher
	watcher, err := watch.New(request.Options, func(text string) {
		_ = send(probeEvent{Notice: text, Stopped: watcher.Stopped()}) // a lasting failure shows when the final event is sent
	})
	if err != nil {
		return err
	}
	if err := watcher.MeasureWholeJob(); err != nil {
		return err
	}
	ended := make(chan watch.Exit, 2)
	go func() {
		// When a job is cancelled, nothing closes the probe's input. Unless the probe ends on SIGTERM, it keeps the job
		// on its nodes until Slurm's KillWait.
		<-terminated
		ended <- watch.Exit{Cancelled: true, AwaitStep: watch.EveryStep}
	}()
	go func() {
		var end watch.Exit
		if decoder.Decode(&end) != nil { // shmtop run has been killed, and so has its command
			end.Status = unix.WaitStatus(unix.SIGKILL)
		}
		ended <- end
	}()
	if err := send(probeEvent{}); err != nil {
		return err
	}
	stop := report.Autosave(watcher.SoFar, report.FileRate, func(_ context.Context, r *report.Report) {
		_ = send(probeEvent{SoFar: r}) // a lasting failure shows when the final event is sent
		_ = request.write(r)           // a lasting failure shows in the final write
	})
	result := watcher.Watch(ended)
	stop()
	if err := request.write(result); err != nil {
		_ = send(probeEvent{Notice: "cannot write the report: " + err.Error()}) // a lasting failure shows in the next send
	}
	return send(probeEvent{Result: result})
}

// write saves a node's own report, if one was asked for.
func (request probeRequest) write(r *report.Report) error {
	if request.ReportPath == "" {
		return nil
	}
	shortHost, _, _ := strings.Cut(r.Host, ".")
	return r.Write(strings.NewReplacer(anyHost, r.Host, anyShortHost, shortHost).Replace(request.ReportPath))
}
