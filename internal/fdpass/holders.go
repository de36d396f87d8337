package fdpass

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// A client gives up once it has found every holder of the listener stopped in stoppedChecks checks in a row. It counts
// checks rather than time, so that the time for which the client itself was stopped does not count.
const stoppedChecks = 5

var checkInterval = time.Second // a variable for tests

// FetchUnlessStopped is Fetch for servers that are unrelated to the caller, and so may stay stopped for ever. It fails
// if all of them stay stopped for about 5 s. If ctx ends first, the error names the process for which it waited.
func FetchUnlessStopped(ctx context.Context, address string, count int) (note []byte, files []*os.File, err error) {
	watched, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() { giveUp(watchHolders(watched, address)) }()
	note, files, err = Fetch(watched, address, count)
	switch {
	case watched.Err() == nil || !errors.Is(err, watched.Err()):
		return note, files, err
	case ctx.Err() == nil:
		return nil, nil, context.Cause(watched)
	}
	if waitedFor := findHolders(listenerLink(address)); waitedFor != nil {
		return nil, nil, fmt.Errorf("waiting for %v: %w", waitedFor, ctx.Err())
	}
	return nil, nil, ctx.Err()
}

// watchHolders returns an error once the listener's holders have stayed stopped, or nil once ctx has ended.
func watchHolders(ctx context.Context, address string) error {
	var link string
	var found holders
	for stopped := 0; stopped < stoppedChecks; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(checkInterval):
		}
		if link == "" {
			link = listenerLink(address)
		}
		// Hundreds of clients may wait for one loader, so search all processes only when the known holder no longer
		// runs.
		if len(found) != 1 || !found[0].stillRuns(link) {
			found = findHolders(link)
		}
		stopped++
		if found == nil || !found[0].stopped {
			stopped = 0
		}
	}
	return fmt.Errorf("it is held only by %v; continue or end that, and try again", found)
}

// holder is a process that has a listener open.
type holder struct {
	process procfs.Proc
	command string
	stopped bool
}

type holders []holder

func (hs holders) String() string {
	const most = 4
	var names []string
	for _, h := range hs[:min(len(hs), most)] {
		state := ""
		if h.stopped {
			state = ", stopped"
		}
		names = append(names, fmt.Sprintf("process %d (%s%s)", h.process.PID, h.command, state))
	}
	if len(hs) > most {
		names = append(names, fmt.Sprintf("%d more", len(hs)-most))
	}
	return strings.Join(names, " and ")
}

// findHolders searches /proc for processes that have the listener open. It returns one that is running or, if there is
// none, all that are stopped. It misses processes that /proc hides. SO_PEERCRED would not do: it names only the
// socket's creator, which may have exited.
func findHolders(link string) (stopped holders) {
	if link == "" {
		return nil
	}
	processes, _ := procfs.AllProcs() // without /proc nobody is found
	for _, process := range processes {
		h, holds := inspect(process, link)
		switch {
		case holds && !h.stopped:
			return holders{h}
		case holds:
			stopped = append(stopped, h)
		}
	}
	return stopped
}

// stillRuns reports whether a holder is running now, and still has the listener open.
func (h holder) stillRuns(link string) bool {
	now, holds := inspect(h.process, link)
	return holds && !now.stopped
}

func inspect(process procfs.Proc, link string) (h holder, holds bool) {
	links, _ := process.FileDescriptorTargets() // none, if it has ended or is another user's
	if !slices.Contains(links, link) {
		return holder{}, false
	}
	stat, err := process.Stat()
	return holder{process, stat.Comm, stat.State == "T" || stat.State == "t"}, err == nil
}

// listenerLink returns what a descriptor of the listener at an address links to in /proc, or "" if that is unknown.
func listenerLink(address string) string {
	const listening = 1 << 16 // __SO_ACCEPTCON
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return ""
	}
	sockets, err := proc.NetUNIX()
	if err != nil {
		return ""
	}
	name := abstract(address).Name
	for _, socket := range sockets.Rows {
		if socket.Path == name && socket.Flags&listening != 0 {
			return fmt.Sprintf("socket:[%d]", socket.Inode)
		}
	}
	return ""
}
