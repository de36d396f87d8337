package cgroup

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

// Membership is the content of /proc/PID/cgroup: the cgroups that a process belongs to.
type Membership struct {
	// Paths has the process's cgroup in each hierarchy, in the order of the file.
	Paths []string

	// memoryV1 is the path in v1's memory hierarchy, and unified is the path in v2. Either may be empty.
	memoryV1, unified string
}

// ReadMembership reads the cgroup file in a process's directory, such as "/proc/self".
// The result is empty if the process has exited or the kernel has no cgroups.
func ReadMembership(processDir string) Membership {
	text, _ := os.ReadFile(processDir + "/cgroup")
	return ParseMembership(string(text))
}

// ParseMembership parses the text of /proc/PID/cgroup, whose lines are "hierarchy-ID:controllers:path".
// procfs can parse the file too, but only by reading it itself, and a scan parses each distinct text just once.
func ParseMembership(text string) Membership {
	var m Membership
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		if fields[0] == "0" {
			m.unified = fields[2]
		} else if slices.Contains(strings.Split(fields[1], ","), "memory") {
			m.memoryV1 = fields[2]
		}
		m.Paths = append(m.Paths, fields[2])
	}
	return m
}

// Memory returns the path of the process's memory cgroup. On a hybrid system that is the path in v1.
func (m Membership) Memory() string { return cmp.Or(m.memoryV1, m.unified) }
