package oom

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// cgroupWatch watches one cgroup of a subtree, and is guarded by subtree.mu. The kernel signals its eventfd whenever
// this cgroup or an ancestor reaches its limit and can reclaim nothing, and once more shortly after the cgroup is
// removed.
type cgroupWatch struct {
	dir     string
	parent  *cgroupWatch // nil for the highest
	outside bool         // the cgroup is the subtree's parent, watched only to recognize notifications from above
	control *os.File     // memory.oom_control, kept open because another cgroup may take the name
	eventfd int
	watch   int // the inotify watch descriptor

	signals       int64 // the eventfd's signals, starting from the parent's notifications at the time of opening
	notifications int64 // the signals that are known to stand for an OOM
	ooms          int64 // the notifications that the parent did not get, which were for this cgroup's own limit
	kills         int64
	removed       time.Time // zero while the cgroup exists
}

// openCgroupWatch registers an eventfd for the OOM notifications of the cgroup in dir.
func openCgroupWatch(dir string, parent *cgroupWatch) (*cgroupWatch, error) {
	control, err := os.Open(filepath.Join(dir, "memory.oom_control"))
	if err != nil {
		return nil, err
	}
	m := &cgroupWatch{dir: dir, parent: parent, control: control, watch: -1}
	// Any user may register. Where that fails, as on a read-only mount, the counter is still read.
	m.eventfd, _ = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	_ = os.WriteFile(filepath.Join(dir, "cgroup.event_control"), fmt.Append(nil, m.eventfd, control.Fd()), 0)
	if parent != nil {
		m.signals, m.notifications = parent.notifications, parent.notifications
	}
	return m, nil
}

func (m *cgroupWatch) isRemoved() bool { return !m.removed.IsZero() }

// readSignals drains the eventfd, and reports whether it was signalled.
func (m *cgroupWatch) readSignals() bool {
	var count [8]byte
	_, err := unix.Read(m.eventfd, count[:])
	m.signals += int64(binary.NativeEndian.Uint64(count[:]))
	return err == nil
}

// newKills returns how many kills the cgroup has counted since the last call. Reading the counter also reveals whether
// the cgroup has been removed, in which case its last signal was not for an OOM.
func (m *cgroupWatch) newKills() int64 {
	var text [256]byte
	length, err := m.control.ReadAt(text[:], 0)
	if errors.Is(err, unix.ENODEV) && !m.isRemoved() {
		m.removed = time.Now()
	}
	if m.isRemoved() {
		m.notifications = max(m.notifications, m.signals-1)
		return 0
	}
	m.notifications = m.signals
	if m.outside {
		return 0
	}
	rise := max(0, killsIn(string(text[:length]))-m.kills)
	m.kills += rise
	return rise
}

// newOOMs returns how often the cgroup has reached its own limit since the last call.
func (m *cgroupWatch) newOOMs() int64 {
	// Without a parent to compare with, a notification may be for an ancestor's limit and a victim elsewhere.
	if m.parent == nil {
		return 0
	}
	rise := max(0, m.notifications-m.parent.notifications-m.ooms)
	m.ooms += rise
	return rise
}

func (m *cgroupWatch) close() {
	_ = m.control.Close()
	_ = unix.Close(m.eventfd)
}
