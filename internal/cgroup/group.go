package cgroup

import (
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Unlimited is the value of a limit that is not set.
const Unlimited int64 = math.MaxInt64

// fileNames has the names of the files that both versions have.
var fileNames = [...]struct{ limit, charge, peak, events string }{
	V1: {"memory.limit_in_bytes", "memory.usage_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"},
	V2: {"memory.max", "memory.current", "memory.peak", "memory.events"},
}

// Group is one cgroup.
type Group struct {
	Version Version
	Path    string // as /proc/PID/cgroup names it
	Dir     string // the directory that holds its files

	mountRoot string // the Path of its highest visible ancestor
}

// Lineage returns g and then its visible ancestors, nearest first. The limits of all of them apply to g.
func (g Group) Lineage() []Group {
	lineage := []Group{g}
	for len(g.Path) > len(g.mountRoot) {
		g.Path, g.Dir = path.Dir(g.Path), filepath.Dir(g.Dir)
		lineage = append(lineage, g)
	}
	return lineage
}

// Child returns the cgroup with a given name directly below g, without checking that it exists.
func (g Group) Child(name string) Group {
	return Group{g.Version, path.Join(g.Path, name), filepath.Join(g.Dir, name), g.mountRoot}
}

// Children returns the cgroups directly below g.
func (g Group) Children() (children []Group) {
	entries, _ := os.ReadDir(g.Dir) // none if the cgroup has been removed
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, g.Child(entry.Name()))
		}
	}
	return children
}

// Subtree returns g and then its descendants, each after its parent.
func (g Group) Subtree() []Group {
	subtree := []Group{g}
	for _, child := range g.Children() {
		subtree = append(subtree, child.Subtree()...)
	}
	return subtree
}

// SubtreePIDs returns the processes in and below g, in order of pid.
func (g Group) SubtreePIDs() (pids []int) {
	for _, below := range g.Subtree() {
		pids = append(pids, below.PIDs()...)
	}
	slices.Sort(pids)
	return slices.Compact(pids) // a process that moves may be listed twice
}

// PIDs returns the processes that are directly in g, or none if they cannot be read.
// A process of another pid namespace is listed as 0 on v2, and is left out on v1.
func (g Group) PIDs() (pids []int) {
	text, _ := os.ReadFile(filepath.Join(g.Dir, "cgroup.procs"))
	for field := range strings.FieldsSeq(string(text)) {
		pid, _ := strconv.Atoi(field) // the kernel writes only numbers
		pids = append(pids, pid)
	}
	return pids
}

// LimitFile returns the name of the file that holds the hard limit.
func (g Group) LimitFile() string { return fileNames[g.Version].limit }

// Limit returns g's own hard limit. It returns Unlimited if g has no memory controller.
func (g Group) Limit() int64 {
	limit, err := g.Value(g.LimitFile())
	if err != nil {
		return Unlimited
	}
	return limit
}

// Peak returns the highest charge that g has had. Cgroup v2 keeps no peak before Linux 5.19.
func (g Group) Peak() (int64, error) { return g.Value(fileNames[g.Version].peak) }

// OOMKills returns g's count of processes that the OOM killer has killed, and whether the count could be read.
// On v2 the count includes g's descendants. On v1 a kill is counted only in the victim's own cgroup.
func (g Group) OOMKills() (int64, bool) {
	counters, _ := g.Counters(fileNames[g.Version].events) // nil if the file cannot be read
	count, ok := counters["oom_kill"]
	return count, ok
}

// Value reads a file that holds one number, such as memory.max. A missing file is fs.ErrNotExist, never zero.
func (g Group) Value(file string) (int64, error) {
	text, err := os.ReadFile(filepath.Join(g.Dir, file))
	if err != nil {
		return 0, err
	}
	return g.parse(file, strings.TrimSpace(string(text)))
}

// Counters reads a file of "name number" lines, such as memory.stat.
func (g Group) Counters(file string) (map[string]int64, error) {
	text, err := os.ReadFile(filepath.Join(g.Dir, file))
	if err != nil {
		return nil, err
	}
	counters := map[string]int64{}
	if err := g.parseCounters(file, string(text), counters); err != nil {
		return nil, err
	}
	return counters, nil
}

// parseCounters stores the "name number" lines of text in counters. The file's name is only for error messages.
func (g Group) parseCounters(file, text string, counters map[string]int64) (err error) {
	for line := range strings.Lines(text) {
		if name, number, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			counters[name], err = g.parse(file, number)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// parse parses one number from a file. Both versions' ways of writing "no limit" become Unlimited.
func (g Group) parse(file, text string) (int64, error) {
	if text == "max" {
		return Unlimited, nil
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", filepath.Join(g.Dir, file), err)
	}
	// Version 1 writes "no limit" as the largest number of whole pages.
	if value >= 1<<62 {
		return Unlimited, nil
	}
	return int64(value), nil
}
