// Package cgroup finds a process's memory cgroup, on cgroup v1, v2 and hybrid systems, and reads its files.
package cgroup

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

// ErrNotVisible means that no memory hierarchy is mounted, or that a cgroup lies outside the part that is.
var ErrNotVisible = errors.New("no memory cgroup is visible")

// Version tells the two cgroup interfaces apart, whose files have different names.
type Version int

// The versions.
const (
	V1 Version = 1
	V2 Version = 2
)

// Hierarchy is the cgroup tree that holds the memory controller, as the calling process sees it.
type Hierarchy struct {
	Version Version

	proc   procfs.FS
	mounts []mount
}

// mount shows the cgroup top, and all below it, at dir.
type mount struct{ top, dir string }

// Group is one cgroup.
type Group struct {
	Version Version
	Path    string // as /proc/PID/cgroup names it
	Dir     string // where its files are

	top string // the Path of its highest visible ancestor
}

// Find locates the memory hierarchy in proc's self/mountinfo. Mount points are taken to lie under root,
// which is "/" except on a fixture.
func Find(proc procfs.FS, root string) (*Hierarchy, error) {
	mounts, err := proc.GetMounts()
	if err != nil {
		return nil, fmt.Errorf("looking for the memory cgroups: %w", err)
	}
	found := map[Version][]mount{}
	for _, m := range mounts {
		entry := mount{unescape.Replace(m.Root), filepath.Join(root, unescape.Replace(m.MountPoint))}
		if _, hasMemory := m.SuperOptions["memory"]; m.FSType == "cgroup" && hasMemory {
			found[V1] = append(found[V1], entry)
		} else if m.FSType == "cgroup2" {
			found[V2] = append(found[V2], entry)
		}
	}
	// A hybrid system mounts both, and a controller that v1 has is missing from v2.
	for _, version := range []Version{V1, V2} {
		if len(found[version]) > 0 {
			return &Hierarchy{version, proc, found[version]}, nil
		}
	}
	return nil, ErrNotVisible
}

// unescape undoes the quoting of paths in mountinfo.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Of returns the memory cgroup of a process.
func (h *Hierarchy) Of(pid int) (Group, error) {
	process, err := h.proc.Proc(pid)
	if err != nil {
		return Group{}, err
	}
	memberships, err := process.Cgroups()
	if err != nil {
		return Group{}, err
	}
	for _, m := range memberships {
		if h.Version == V1 && slices.Contains(m.Controllers, "memory") || h.Version == V2 && m.HierarchyID == 0 {
			return h.Group(m.Path)
		}
	}
	return Group{}, ErrNotVisible
}

// Group returns the cgroup with a given path, such as "/system.slice", without checking that it exists.
func (h *Hierarchy) Group(cgroupPath string) (Group, error) {
	var best Group
	// A cgroup outside the caller's cgroup namespace is named "/../x", which cleaning would turn into another.
	if !slices.Contains(strings.Split(cgroupPath, "/"), "..") {
		cgroupPath = path.Join("/", cgroupPath)
		for _, m := range h.mounts {
			below, err := filepath.Rel(m.top, cgroupPath)
			shown := err == nil && filepath.IsLocal(below) && !strings.HasPrefix(m.top+"/", "/../")
			// Of several mounts, the one that starts highest shows the most ancestors.
			if shown && (best.Dir == "" || len(m.top) < len(best.top)) {
				best = Group{h.Version, cgroupPath, filepath.Join(m.dir, below), m.top}
			}
		}
	}
	if best.Dir == "" {
		return Group{}, fmt.Errorf("cgroup %q: %w", cgroupPath, ErrNotVisible)
	}
	return best, nil
}

// Lineage returns g and then its visible ancestors, nearest first. The limits of all of them bind g.
func (g Group) Lineage() []Group {
	lineage := []Group{g}
	for len(g.Path) > len(g.top) {
		g.Path, g.Dir = path.Dir(g.Path), filepath.Dir(g.Dir)
		lineage = append(lineage, g)
	}
	return lineage
}
