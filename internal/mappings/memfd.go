package mappings

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// CreateMemfd makes an empty file in memory, which can be sealed. The label only shows in /proc.
func CreateMemfd(label string, flags int) (*os.File, error) {
	const maxLabel = 249
	label = strings.ReplaceAll(label[:min(len(label), maxLabel)], "\x00", " ")
	flags |= unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	// Hardened kernels insist on MFD_NOEXEC_SEAL, and those before 6.3 refuse it.
	fd, err := unix.MemfdCreate(label, flags|unix.MFD_NOEXEC_SEAL)
	if errors.Is(err, unix.EINVAL) {
		fd, err = unix.MemfdCreate(label, flags)
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "memfd:"+label), nil
}

// FixSize gives a file from CreateMemfd its final size, which nobody can change afterwards.
func FixSize(file *os.File, bytes int) error {
	if err := file.Truncate(int64(bytes)); err != nil {
		return err
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	return err
}
