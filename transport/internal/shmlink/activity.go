package shmlink

import (
	"os"

	"github.com/prometheus/procfs"
)

// activity is what the kernel says of a process's threads.
type activity uint8

const (
	unknownActivity activity = iota
	running                  // one of them runs, or waits for a processor or a disk
	suspended                // all are stopped, frozen or asleep
)

func activityOf(pid int) activity {
	self, err := procfs.Self()
	if err != nil || self.PID != os.Getpid() { // this /proc is that of another pid namespace
		return unknownActivity
	}
	threads, err := procfs.AllThreads(pid)
	if err != nil {
		return unknownActivity
	}
	for _, thread := range threads {
		stat, err := thread.Stat()
		if err != nil {
			return unknownActivity
		}
		if stat.State == "R" || stat.State == "D" {
			return running
		}
	}
	return suspended
}

// IsRunning reports whether the process of a peer on this node is known to be at work.
func (n *Node) IsRunning(peer int) bool {
	return activityOf(int(n.card(int(n.localOf[peer])).pid)) == running
}
