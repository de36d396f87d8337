package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// makePrivateDir creates a directory that only the recorder's account may change, and that one other user may read.
//
// It uses an access control list and not chown. A user who owned the directory could forge records in it, and an NFS server with
// root_squash refuses chown. On a file system without such lists, the directory stays closed to that user too.
func makePrivateDir(dir string, uid int) error {
	if err := makeDirs(dir, privateDirMode); err != nil {
		return err
	}
	err := unix.Setxattr(dir, "system.posix_acl_access", posixACL(uid), 0)
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return fmt.Errorf("letting uid %d read %s: %w", uid, dir, err)
	}
	return nil
}

// posixACL encodes u::rwx,u:UID:r-x,g::---,m::r-x,o::--- as linux/posix_acl_xattr.h defines.
func posixACL(uid int) []byte {
	const (
		version                              = 2
		userObj, user, groupObj, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
		noID                                 = math.MaxUint32
	)
	entries := []struct {
		Tag, Permissions uint16
		ID               uint32
	}{{userObj, 0o7, noID}, {user, 0o5, uint32(uid)}, {groupObj, 0, noID}, {mask, 0o5, noID}, {other, 0, noID}}
	acl, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, entries) // the size is fixed
	return acl
}
