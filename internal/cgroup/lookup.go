package cgroup

import (
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/prometheus/procfs"
)

// At returns the memory hierarchy in a directory that is laid out like /sys/fs/cgroup, or like its memory on v1.
func At(proc procfs.FS, dir string) (*Hierarchy, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	for _, v1 := range []string{dir, filepath.Join(dir, "memory")} {
		if _, err := os.Stat(filepath.Join(v1, "memory.limit_in_bytes")); err == nil {
			return &Hierarchy{V1, proc, []mount{{"/", v1}}}, nil
		}
	}
	if _, err := os.Stat(dir); err != nil {
		return nil, fmt.Errorf("looking for the memory cgroups: %w", err)
	}
	return &Hierarchy{V2, proc, []mount{{"/", dir}}}, nil
}

// Lookup returns an existing cgroup, given its path or its directory.
func (h *Hierarchy) Lookup(name string) (Group, error) {
	for _, m := range h.mounts {
		if below, err := filepath.Rel(m.dir, name); err == nil && filepath.IsLocal(below) {
			name = path.Join(m.top, below)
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

// LimitFile is the name of the file that holds the hard limit.
func (g Group) LimitFile() string {
	if g.Version == V1 {
		return "memory.limit_in_bytes"
	}
	return "memory.max"
}

// Limit returns g's own hard limit, which is Unlimited also where it has no memory controller.
func (g Group) Limit() int64 {
	limit, err := g.Value(g.LimitFile())
	if err != nil {
		return Unlimited
	}
	return limit
}
