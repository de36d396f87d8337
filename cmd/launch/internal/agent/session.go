package agent

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Where Linux's autogroups are in effect, a POSIX session gets the CPU share of one process. Both choices have a cost:
//
//   - Ranks in one session together get only one share against other load. A rank that polls without yielding, as
//     MPICH's do, also uses up the share of the rank that it waits for.
//   - sched_yield does not hand the CPU to another session. onecopy's ranks rely on it when they share a CPU, and
//     their barrier is then over 20 times slower in separate sessions.

// wantOwnSessions reports whether each of a node's ranks should lead a session.
func (all programs) wantOwnSessions(ranks int) bool {
	return ranks > 1 && !slices.ContainsFunc(all, func(p *program) bool { return p.mayYieldToPeers(ranks) })
}

// mayYieldToPeers reports whether the program may use onecopy, whose ranks call sched_yield when they share a CPU. A
// script or a wrapper can start any program, so for those the answer is yes only if the node is oversubscribed.
func (p *program) mayYieldToPeers(ranks int) bool {
	oversubscribed := ranks > runtime.NumCPU()
	path := p.path
	if !filepath.IsAbs(path) {
		path = filepath.Join(p.app.Dir, path)
	}
	file, err := elf.Open(path)
	if err != nil {
		return oversubscribed
	}
	defer file.Close()
	libraries, _ := file.ImportedLibraries() // a static program has none
	if slices.ContainsFunc(libraries, func(name string) bool { return strings.HasPrefix(name, "libmpi") }) {
		return false
	}
	return oversubscribed || file.Section(".go.buildinfo") != nil
}
