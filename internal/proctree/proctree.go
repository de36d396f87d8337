// Package proctree finds the descendants of a process.
package proctree

import (
	"slices"

	"github.com/prometheus/procfs"
)

// Walk calls visit for the descendants of roots among all, breadth first. It skips the descendants of a child for
// which visit returns false. The function ids returns the pid of a process and the pid of its parent.
//
// A listing of /proc is not atomic, so reused pids can make parents look like a cycle. Walk still visits each process
// at most once.
func Walk[P comparable](all, roots []P, ids func(P) (pid, ppid int), visit func(parent, child P) bool) {
	if len(roots) == 0 {
		return
	}
	children := map[int][]P{}
	for _, process := range all {
		_, ppid := ids(process)
		children[ppid] = append(children[ppid], process)
	}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		pid, _ := ids(queue[0])
		for _, child := range children[pid] {
			if visit(queue[0], child) {
				queue = append(queue, child)
			}
		}
		delete(children, pid)
	}
}

// Descendants reads /proc and returns the descendants of a process, breadth first.
// It leaves out the processes that it cannot read, such as those that have just exited.
func Descendants(pid int) (found []*procfs.ProcStat) {
	processes, _ := procfs.AllProcs() // without /proc, no process is found
	var all []*procfs.ProcStat
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil {
			all = append(all, &stat)
		}
	}
	ids := func(stat *procfs.ProcStat) (int, int) { return stat.PID, stat.PPID }
	Walk(all, []*procfs.ProcStat{{PID: pid}}, ids, func(_, child *procfs.ProcStat) bool {
		found = append(found, child)
		return true
	})
	return found
}

// Stat reads /proc/PID/stat.
func Stat(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}
