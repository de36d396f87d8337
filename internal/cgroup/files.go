package cgroup

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Unlimited is the value of a limit that is not set.
const Unlimited int64 = math.MaxInt64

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

// Processes counts the processes in g and in the cgroups below it, as far as they can be read.
func (g Group) Processes() int {
	members, _ := os.ReadFile(filepath.Join(g.Dir, "cgroup.procs"))
	count := strings.Count(string(members), "\n")
	entries, _ := os.ReadDir(g.Dir)
	for _, entry := range entries {
		if entry.IsDir() {
			count += Group{Dir: filepath.Join(g.Dir, entry.Name())}.Processes()
		}
	}
	return count
}

func (g Group) parseCounters(file, text string, counters map[string]int64) (err error) {
	for line := range strings.Lines(text) {
		if name, number, ok := strings.Cut(strings.TrimSpace(line), " "); ok {
			if counters[name], err = g.parse(file, number); err != nil {
				return err
			}
		}
	}
	return nil
}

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
