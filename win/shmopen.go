package win

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/transport"
)

// The simulated nodes of a job share one /dev/shm, and each may ask for the same ShmOpen name without telling the
// others. To distinguish that from a real name clash, each node that holds a file takes an OFD read lock on the byte at
//
//	job × transport.MaxRanks + node
//
// The lock lasts as long as the node's descriptors. The byte may lie beyond the end of the file.

// createDraft makes the still unnamed file for a ShmOpen array. It fails early if the name is taken.
func createDraft(bytes int, o options) (*shm.Segment, error) {
	if err := claimName(o, shm.CheckName); err != nil {
		return nil, err
	}
	return shm.CreateDraft(bytes)
}

// publish gives a ShmOpen array its name, so that readers can find it. It does nothing for any other array.
func publish(draft *shm.Segment, o options) error {
	if !o.Named {
		return nil
	}
	if err := lockForNode(draft, o.node); err != nil {
		return err
	}
	return claimName(o, draft.Publish)
}

// claimName calls claim with the ShmOpen name or, if another node of the job has that, with this node's variant.
func claimName(o options, claim func(name string) error) (err error) {
	// Another node may take the name between the check and the claim, and release it before the next check.
	const attempts = 5
	for range attempts {
		if heldByOtherNode(o.Name, o.node) {
			return claim(fmt.Sprintf("%s.node%d", o.Name, o.node.Index))
		}
		err = claim(o.Name)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return err
}

// holdNamedCopy opens the file that has the table's ShmOpen name, if that file is another simulated node's copy. The
// name then exists until this node closes the table too, as it would on a cluster.
func (t *Table[T]) holdNamedCopy(o options) error {
	if !o.Named || t.Path() == pathOf(o.Name) {
		return nil
	}
	other, err := shm.Open(o.Name)
	if errors.Is(err, fs.ErrNotExist) { // the name belonged to an unrelated array, which has been closed
		return nil
	}
	if err != nil {
		return err
	}
	t.namedCopy = memory{segment: other}
	return lockForNode(other, o.node)
}

func pathOf(name string) string { return filepath.Join("/dev/shm", filepath.Base(name)) }

func nodeLockOffset(node group.Node) int64 {
	return int64(node.Job)*transport.MaxRanks + int64(node.Index)
}

// lockForNode records that a node holds a segment's file.
func lockForNode(segment *shm.Segment, node group.Node) error {
	if node.Job == 0 {
		return nil
	}
	lock := unix.Flock_t{Type: unix.F_RDLCK, Start: nodeLockOffset(node), Len: 1}
	return fdpass.Control(segment.File(), func(fd int) error { return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock) })
}

// heldByOtherNode reports whether the file of a name is held by some node of the caller's job, and not by the caller's.
func heldByOtherNode(name string, node group.Node) bool {
	if node.Job == 0 {
		return false
	}
	// shm.Open would make this process a holder, and so keep alive a file that its last node is closing.
	fd, err := unix.Open(pathOf(name), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	isLocked := func(from group.Node, count int64) bool {
		lock := unix.Flock_t{Type: unix.F_WRLCK, Start: nodeLockOffset(from), Len: count}
		err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock)
		return err == nil && lock.Type != unix.F_UNLCK
	}
	return isLocked(group.Node{Job: node.Job}, transport.MaxRanks) && !isLocked(node, 1)
}
