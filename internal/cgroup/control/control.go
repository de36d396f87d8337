// Package control writes the memory limits of a cgroup. It is the only package that imports containerd/cgroups.
// That module has many dependencies, so only commands may import this package, never the library.
package control

import (
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
)

// Beside its hard limit, each version of cgroups has a second limit that can stop a job sooner.
const (
	// HighFile holds the limit above which cgroup v2 throttles a job.
	HighFile = "memory.high"
	// MemswFile holds cgroup v1's limit on the sum of memory and swap.
	MemswFile = "memory.memsw.limit_in_bytes"
)

// SetLimit writes a limit to one of a cgroup's files, which is group.LimitFile(), HighFile or MemswFile.
func SetLimit(group cgroup.Group, file string, limit int64) error {
	if group.Version == cgroup.V1 {
		memory := &specs.LinuxMemory{Limit: &limit}
		if file == MemswFile {
			memory = &specs.LinuxMemory{Swap: &limit}
		}
		// NewMemory appends "/memory" to the directory that it is given, and ".." undoes that.
		return cgroup1.NewMemory(group.Dir).Update("..", &specs.LinuxResources{Memory: memory})
	}
	memory := &cgroup2.Memory{Max: &limit}
	if file == HighFile {
		memory = &cgroup2.Memory{High: &limit}
	}
	manager, err := cgroup2.Load("/", cgroup2.WithMountpoint(group.Dir))
	if err != nil {
		return err
	}
	return manager.Update(&cgroup2.Resources{Memory: memory})
}
