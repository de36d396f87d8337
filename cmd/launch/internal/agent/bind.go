package agent

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// core is the hardware threads of one core that the job may use.
type core struct {
	socket string
	cpus   []int
}

// usableCores returns the cores in this thread's CPU affinity, sorted by socket.
func usableCores() (cores []core, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	bySiblings := map[string]int{}
	for cpu, left := 0, allowed.Count(); left > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		left--
		siblings := cmp.Or(topology(cpu, "thread_siblings_list"), fmt.Sprint(cpu))
		if _, known := bySiblings[siblings]; !known {
			bySiblings[siblings] = len(cores)
			cores = append(cores, core{socket: topology(cpu, "physical_package_id")})
		}
		c := &cores[bySiblings[siblings]]
		c.cpus = append(c.cpus, cpu)
	}
	slices.SortStableFunc(cores, func(a, b core) int { return cmp.Compare(a.socket, b.socket) })
	return cores, nil
}

// topology reads one of a CPU's topology files. It returns "" if /sys lacks the file; each CPU then counts as a core.
func topology(cpu int, file string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/%s", cpu, file))
	return strings.TrimSpace(string(text))
}

// shareOf returns the CPUs for one of a node's ranks: an equal share of consecutive cores, or one core if there are
// more ranks than cores.
func shareOf(cores []core, index, ranks int) *unix.CPUSet {
	first := index * len(cores) / ranks
	end := max(first+1, (index+1)*len(cores)/ranks)
	var share unix.CPUSet
	for _, c := range cores[first:end] {
		for _, cpu := range c.cpus {
			share.Set(cpu)
		}
	}
	return &share
}
