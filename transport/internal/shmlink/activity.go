package shmlink

import (
	"os"

	"github.com/prometheus/procfs"
)

// activity is what the kernel says of a process's threads.
type activity uint8

const (
	unknownActivity activity = iota
	running                  // a thread runs, or waits for a CPU or a disk
	suspended                // all threads are stopped, frozen or asleep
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
