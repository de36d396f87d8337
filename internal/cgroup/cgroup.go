// Package cgroup finds memory cgroups on cgroup v1, v2 and hybrid systems, and reads their files.
//
// A [Hierarchy] turns a pid or a cgroup path into a [Group], and a Group reads one cgroup's files.
//
// The package does not use containerd/cgroups for reading, for three reasons. Programs that import comm link this
// package, and must not link that module's many dependencies. Its Stat reports a missing file as zero. And it omits
// counters that [Usage] needs, such as kernel, pagetables, swapcached and v1's shmem. Limits are written through
// containerd/cgroups, by the subpackage control.
package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// ErrNotVisible means that no memory hierarchy is mounted, or that a cgroup lies outside the mounted part.
var ErrNotVisible = errors.New("no memory cgroup is visible")

// Version tells the two cgroup interfaces apart. Their files have different names.
type Version int

// The versions of the cgroup interface.
const (
	V1 Version = 1
	V2 Version = 2
)

// Hierarchy is the cgroup tree that holds the memory controller, as the calling process sees it.
// The zero value stands for the running system.
//
// The first call of any method finds the mounts, and if that fails, every method returns the error.
// The methods may be called from several goroutines. The fields must not change after the first call.
type Hierarchy struct {
	// ProcRoot is where the proc file system is mounted, if not at /proc.
	ProcRoot string
	// CgroupRoot, if set, is used instead of the mount table. It is a directory that is laid out
	// like /sys/fs/cgroup, or like /sys/fs/cgroup/memory on v1.
	CgroupRoot string
	// MountPrefix is put before each mount point in the mount table, for reading a copy of a system's files.
	MountPrefix string

	once    sync.Once
	version Version
	mounts  []mount
	err     error
}

// mount is one mount of the hierarchy. It shows the cgroup with the path root, and its descendants, at dir.
type mount struct{ root, dir string }

// Version returns the version of the hierarchy that holds the memory controller.
func (h *Hierarchy) Version() (Version, error) {
	h.once.Do(func() {
		find := h.readMountTable
		if h.CgroupRoot != "" {
			find = h.probeCgroupRoot
		}
		h.version, h.mounts, h.err = find()
	})
	return h.version, h.err
}

func (h *Hierarchy) procRoot() string { return cmp.Or(h.ProcRoot, procfs.DefaultMountPoint) }

// readMountTable finds the hierarchy's mounts in /proc/self/mountinfo.
func (h *Hierarchy) readMountTable() (Version, []mount, error) {
	proc, err := procfs.NewFS(h.procRoot())
	if err != nil {
		return 0, nil, err
	}
	table, err := proc.GetMounts()
	if err != nil {
		return 0, nil, fmt.Errorf("looking for the memory cgroups: %w", err)
	}
	found := map[Version][]mount{}
	for _, m := range table {
		entry := mount{unescape.Replace(m.Root), filepath.Join(h.MountPrefix, unescape.Replace(m.MountPoint))}
		if _, hasMemory := m.SuperOptions["memory"]; m.FSType == "cgroup" && hasMemory {
			found[V1] = append(found[V1], entry)
		} else if m.FSType == "cgroup2" {
			found[V2] = append(found[V2], entry)
		}
	}
	// A hybrid system mounts both versions. A controller that is mounted on v1 is missing from v2, so v1 comes first.
	for _, version := range []Version{V1, V2} {
		if len(found[version]) > 0 {
			return version, found[version], nil
		}
	}
	return 0, nil, ErrNotVisible
}

// unescape undoes the octal escapes in the paths of mountinfo.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// probeCgroupRoot treats CgroupRoot as the only mount, and tells the version from the files in it.
func (h *Hierarchy) probeCgroupRoot() (Version, []mount, error) {
	dir, err := filepath.Abs(h.CgroupRoot)
	if err != nil {
		return 0, nil, err
	}
	for _, v1 := range []string{dir, filepath.Join(dir, "memory")} {
		if _, err := os.Stat(filepath.Join(v1, fileNames[V1].limit)); err == nil {
			return V1, []mount{{"/", v1}}, nil
		}
	}
	if _, err := os.Stat(dir); err != nil {
		return 0, nil, fmt.Errorf("looking for the memory cgroups: %w", err)
	}
	return V2, []mount{{"/", dir}}, nil
}

// Of returns the memory cgroup of a process.
func (h *Hierarchy) Of(pid int) (Group, error) {
	version, err := h.Version()
	if err != nil {
		return Group{}, err
	}
	membership := ReadMembership(filepath.Join(h.procRoot(), strconv.Itoa(pid)))
	cgroupPath := membership.memoryV1
	if version == V2 {
		cgroupPath = membership.unified
	}
	if cgroupPath == "" {
		return Group{}, ErrNotVisible
	}
	return h.Group(cgroupPath)
}

// Group returns the cgroup with a given path, such as "/system.slice", without checking that it exists.
func (h *Hierarchy) Group(cgroupPath string) (Group, error) {
	version, err := h.Version()
	if err != nil {
		return Group{}, err
	}
	var best Group
	// A cgroup outside the caller's cgroup namespace is named "/../x". Cleaning that path would name another cgroup.
	if !slices.Contains(strings.Split(cgroupPath, "/"), "..") {
		cgroupPath = path.Join("/", cgroupPath)
		for _, m := range h.mounts {
			below, err := filepath.Rel(m.root, cgroupPath)
			visible := err == nil && filepath.IsLocal(below) && !strings.HasPrefix(m.root+"/", "/../")
			// Of several mounts, the one whose root is highest shows the most ancestors.
			if visible && (best.Dir == "" || len(m.root) < len(best.mountRoot)) {
				best = Group{version, cgroupPath, filepath.Join(m.dir, below), m.root}
			}
		}
	}
	if best.Dir == "" {
		return Group{}, fmt.Errorf("cgroup %q: %w", cgroupPath, ErrNotVisible)
	}
	return best, nil
}

// Lookup returns an existing cgroup, given either its path or its directory.
func (h *Hierarchy) Lookup(name string) (Group, error) {
	if _, err := h.Version(); err != nil {
		return Group{}, err
	}
	for _, m := range h.mounts {
		if below, err := filepath.Rel(m.dir, name); err == nil && filepath.IsLocal(below) {
			name = path.Join(m.root, below)
			break
		}
	}
	group, err := h.Group(name)
	if err != nil {
		return Group{}, err
	}
	if info, err := os.Stat(group.Dir); err != nil || !info.IsDir() || name == "" {
		return Group{}, fmt.Errorf("cgroup %q: %w", name, os.ErrNotExist)
	}
	return group, nil
}
