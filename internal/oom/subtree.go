package oom

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The kernel sends an OOM notification before it kills. So for settleTime after a notification, the counters are
	// read every fastPollInterval.
	fastPollInterval = 2 * time.Millisecond
	settleTime       = time.Second
	// killTimeout is how long a kill may take to follow its notification: the kernel first writes a report to the console.
	killTimeout = 10 * time.Second
	// slowPollInterval applies at other times. It catches a node that runs out of memory as a whole, which notifies no
	// cgroup.
	slowPollInterval = 250 * time.Millisecond
	// tallyPollInterval replaces it in a Tally, which runs for as long as the node does.
	tallyPollInterval = 2 * time.Second
)

// subtree counts the OOM kills in and below a cgroup on v1. Cgroup v1 counts a kill only in the victim's own cgroup,
// and the count is lost when that cgroup is removed, as Slurm does at the end of a step.
//
// So subtree learns of new cgroups through inotify, and reads their counters as soon as the kernel notifies it of an
// OOM. If a cgroup is removed even sooner, subtree infers the kill from two facts: a limit in the subtree was reached,
// and the node's count of kills rose.
type subtree struct {
	top            string
	epoll, inotify int

	// mu guards the fields below.
	mu      sync.Mutex
	watches []*cgroupWatch          // each after its parent; the first is the parent of top, if that is visible
	byDir   map[string]*cgroupWatch // the cgroups that have not been removed
	byWatch map[int]*cgroupWatch    // the same, by inotify watch descriptor

	total     int64 // the kills in the subtree, read or inferred
	nodeKills int64 // the kills on the whole node that are accounted for
	countsDue bool  // the node's count rose at the last update, and the kernel raises a cgroup's only after that
	openOOMs  int64 // how often a limit in the subtree was reached since the last kill; one kill may follow several

	// byCgroup, unless it is nil, divides the kills that have not been taken yet among the cgroups' directories. An
	// inferred kill goes to lastOOM, the cgroup that last reached its limit.
	byCgroup map[string]int64
	lastOOM  string

	notified, removed time.Time // when a cgroup was last notified of an OOM, and when one was last removed
}

// watchSubtree starts a goroutine that follows the cgroups under a directory until the process exits.
func watchSubtree(top string) *subtree {
	s := &subtree{top: top, byDir: map[string]*cgroupWatch{}, byWatch: map[int]*cgroupWatch{}}
	// Without these descriptors, new cgroups are still found whenever the node's count rises.
	s.epoll, _ = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.inotify, _ = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	s.wakeOn(s.inotify)
	outside := s.add(filepath.Dir(top), nil)
	if outside != nil {
		outside.outside = true
	}
	s.discover(top, outside)
	s.total, s.nodeKills = 0, nodeKills()
	go s.follow()
	return s
}

// kills returns the kills since watchSubtree.
func (s *subtree) kills() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.update()
	return s.total
}

// follow updates the count whenever a notification arrives or the poll interval passes. It never returns.
func (s *subtree) follow() {
	for {
		s.mu.Lock()
		s.update()
		pause := slowPollInterval
		if s.byCgroup != nil {
			pause = tallyPollInterval
		}
		if time.Since(s.notified) < settleTime {
			pause = fastPollInterval
		}
		s.mu.Unlock()
		_, err := unix.EpollWait(s.epoll, make([]unix.EpollEvent, 1), int(pause.Milliseconds()))
		if err != nil && err != unix.EINTR {
			time.Sleep(pause)
		}
	}
}

// wakeOn makes follow wake up when fd is readable.
func (s *subtree) wakeOn(fd int) {
	_ = unix.EpollCtl(s.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}) // on failure, follow still polls
}

// update adds the new kills to s.total, whether they were read or inferred. The caller holds s.mu.
func (s *subtree) update() {
	node := nodeKills()
	before := s.total
	rose := node > s.nodeKills
	if time.Since(s.notified) > killTimeout {
		s.openOOMs = 0
	}
	s.readDirectoryEvents()
	if rose {
		s.discover(s.top, nil) // in case inotify missed a cgroup
	}
	s.readCounters(rose || s.countsDue)
	s.countsDue = rose

	// Kills on the node that no counter explains belong to the subtree if it has just reached a limit and lost a
	// cgroup.
	s.nodeKills += s.total - before
	unexplained := max(0, node-s.nodeKills)
	s.nodeKills += unexplained
	if time.Since(s.removed) < settleTime {
		s.count(s.lastOOM, min(unexplained, s.openOOMs))
	}
	if s.total > before {
		s.openOOMs = 0
	}
	s.dropRemoved()
}

// count adds the kills in one cgroup. The caller holds s.mu, or has not yet started follow.
func (s *subtree) count(dir string, kills int64) {
	s.total += kills
	if kills > 0 && s.byCgroup != nil {
		s.byCgroup[dir] += kills
	}
}

// readCounters reads the counters of the cgroups that were notified, or of all cgroups. The caller holds s.mu.
func (s *subtree) readCounters(all bool) {
	// One call shows whether any eventfd is signalled, which saves reading those of hundreds of cgroups.
	if ready, err := unix.EpollWait(s.epoll, make([]unix.EpollEvent, 1), 0); !all && err == nil && ready == 0 {
		return
	}
	// The kernel notifies a parent before its children. Reading the children first means that no child can appear to
	// have a notification that its parent lacks.
	for _, m := range slices.Backward(s.watches) {
		notifications := m.notifications
		signalled := m.readSignals()
		if signalled || all {
			s.recount(m)
		}
		if m.notifications > notifications {
			s.notified = time.Now()
		}
	}
	for _, m := range s.watches {
		if ooms := m.newOOMs(); ooms > 0 {
			s.openOOMs += ooms
			s.lastOOM = m.dir
		}
	}
}

// dropRemoved forgets the removed cgroups whose last signal has had time to arrive. The caller holds s.mu.
func (s *subtree) dropRemoved() {
	s.watches = slices.DeleteFunc(s.watches, func(m *cgroupWatch) bool {
		expired := m.isRemoved() && time.Since(m.removed) > settleTime
		if expired {
			m.close()
		}
		return expired
	})
}

// readDirectoryEvents drains inotify. It adds the cgroups that were created, and notes the time of any removal. The
// caller holds s.mu.
func (s *subtree) readDirectoryEvents() {
	var buffer [4096]byte
	for {
		length, err := unix.Read(s.inotify, buffer[:])
		if err != nil {
			return
		}
		for rest := buffer[:length]; len(rest) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel returns only whole events
			end := header + int(event.Len)
			name := unix.ByteSliceToString(rest[header:end])
			rest = rest[end:]
			if event.Mask&(unix.IN_DELETE|unix.IN_Q_OVERFLOW) != 0 {
				s.removed = time.Now()
			}
			if parent := s.byWatch[int(event.Wd)]; parent != nil && event.Mask&unix.IN_CREATE != 0 {
				s.discover(filepath.Join(parent.dir, name), parent)
			}
		}
	}
}

// discover adds a cgroup and its descendants, and reads their counters. The caller holds s.mu, or has not yet started
// follow.
func (s *subtree) discover(dir string, parent *cgroupWatch) {
	if known := s.byDir[dir]; known != nil {
		s.recount(known) // drops the known cgroup if a new one has taken its name
	}
	m := s.byDir[dir]
	if m == nil {
		m = s.add(dir, parent)
		if m == nil {
			return
		}
		m.watch, _ = unix.InotifyAddWatch(s.inotify, dir, unix.IN_CREATE|unix.IN_DELETE) // -1 matches no creation
		s.byWatch[m.watch] = m
		s.recount(m)
	}
	entries, _ := os.ReadDir(dir) // none if it has gone
	for _, entry := range entries {
		if entry.IsDir() {
			s.discover(filepath.Join(dir, entry.Name()), m)
		}
	}
}

// add starts to watch one cgroup. It returns nil if there is no such cgroup. The caller holds s.mu, or has not yet
// started follow.
func (s *subtree) add(dir string, parent *cgroupWatch) *cgroupWatch {
	m, err := openCgroupWatch(dir, parent)
	if err != nil {
		return nil
	}
	s.watches = append(s.watches, m)
	s.byDir[dir] = m
	s.wakeOn(m.eventfd)
	return m
}

// recount adds a cgroup's new kills to s.total, and stops watching its directory if it has been removed. The caller
// holds s.mu, or has not yet started follow.
func (s *subtree) recount(m *cgroupWatch) {
	s.count(m.dir, m.newKills())
	if m.isRemoved() && s.byDir[m.dir] == m {
		s.removed = m.removed
		delete(s.byDir, m.dir)
		delete(s.byWatch, m.watch)
		_, _ = unix.InotifyRmWatch(s.inotify, uint32(m.watch)) // cgroupfs leaves the watch of a removed directory
	}
}

// nodeKills returns the OOM kills since the node booted, in any cgroup, or 0 if that cannot be read.
func nodeKills() int64 {
	text, _ := os.ReadFile("/proc/vmstat")
	return killsIn(string(text))
}

// killsIn returns the oom_kill count in the text of /proc/vmstat or memory.oom_control. It relies on the count not
// being on the first line.
func killsIn(text string) int64 {
	_, rest, _ := strings.Cut(text, "\noom_kill ")
	number, _, _ := strings.Cut(rest, "\n")
	count, _ := strconv.ParseInt(number, 10, 64)
	return count
}
