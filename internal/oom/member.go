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

// member is one cgroup of a subtree. The kernel signals its eventfd whenever this cgroup or an ancestor reaches
// its limit and can reclaim nothing, and once more shortly after the cgroup is removed.
type member struct {
	dir     string
	parent  *member  // nil for the highest
	outside bool     // it is the parent of the subtree, and only tells which notifications come from above
	control *os.File // memory.oom_control, kept open because another cgroup may take the name
	eventfd int
	watch   int // the inotify watch descriptor

	signals int64 // of the eventfd, counted from the parent's notices at the time of opening
	notices int64 // the signals that are known to stand for an OOM
	ooms    int64 // the notices that the parent did not get
	kills   int64
	removed time.Time // zero while the cgroup exists
}

func openMember(dir string, parent *member) (*member, error) {
	control, err := os.Open(filepath.Join(dir, "memory.oom_control"))
	if err != nil {
		return nil, err
	}
	m := &member{dir: dir, parent: parent, control: control, watch: -1}
	// Any user may register. Where that fails, as on a read-only mount, the counter is still read.
	m.eventfd, _ = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	_ = os.WriteFile(filepath.Join(dir, "cgroup.event_control"), fmt.Append(nil, m.eventfd, control.Fd()), 0)
	if parent != nil {
		m.signals, m.notices = parent.notices, parent.notices
	}
	return m, nil
}

func (m *member) isRemoved() bool { return !m.removed.IsZero() }

// readSignals drains the eventfd, and reports whether it was signalled.
func (m *member) readSignals() bool {
	var count [8]byte
	_, err := unix.Read(m.eventfd, count[:])
	m.signals += int64(binary.NativeEndian.Uint64(count[:]))
	return err == nil
}

// newKills returns the rise of the cgroup's counter. By reading it, it also learns whether the last signal was for a removal.
func (m *member) newKills() int64 {
	var text [256]byte
	length, err := m.control.ReadAt(text[:], 0)
	if errors.Is(err, unix.ENODEV) && !m.isRemoved() {
		m.removed = time.Now()
	}
	if m.isRemoved() {
		m.notices = max(m.notices, m.signals-1)
		return 0
	}
	m.notices = m.signals
	if m.outside {
		return 0
	}
	rise := max(0, killsIn(string(text[:length]))-m.kills)
	m.kills += rise
	return rise
}

// newOOMs returns how often the cgroup has reached its own limit since the last call.
func (m *member) newOOMs() int64 {
	// Without a parent to compare with, a notice may be for an ancestor's limit and a victim elsewhere.
	if m.parent == nil {
		return 0
	}
	rise := max(0, m.notices-m.parent.notices-m.ooms)
	m.ooms += rise
	return rise
}

func (m *member) close() {
	_ = m.control.Close()
	_ = unix.Close(m.eventfd)
}
