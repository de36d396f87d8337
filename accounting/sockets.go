package accounting

import (
	"encoding/binary"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// The kernel gives the memory of each socket through sock_diag(7), to any user.
// A family's request and reply each begin with a structure of its own, and attributes follow in the reply:
//
//	family   request (linux/*_diag.h)                                      reply
//	AF_UNIX  24 bytes: family 0, states 4, "show" flags 12                 16 bytes: inode 4
//	AF_INET  56 bytes: family 0, protocol 1, extension flags 2, states 4   72 bytes: inode 68
type socketFamily struct {
	requestBytes, flagsAt int
	flags                 byte
	replyBytes, inodeAt   int
	memoryAttribute       uint16
}

var (
	unixSockets    = socketFamily{requestBytes: 24, flagsAt: 12, flags: 0x20, replyBytes: 16, inodeAt: 4, memoryAttribute: 5}
	networkSockets = socketFamily{requestBytes: 56, flagsAt: 2, flags: 0x40, replyBytes: 72, inodeAt: 68, memoryAttribute: 7}
)

// minNetworkBuffers is the node's total of TCP and UDP buffers below which a scan does not list those sockets. Listing
// them makes the kernel walk large hash tables.
const minNetworkBuffers = size.MiB

// readSockets returns the bytes in the buffers of each socket in our network namespace that has any, by inode.
// It returns nothing if no process has a socket.
func (s *scan) readSockets(processes []*process) map[uint64]int64 {
	if !slices.ContainsFunc(processes, func(p *process) bool { return !p.Bystander && len(p.sockets) > 0 }) {
		return nil
	}
	buffers := map[uint64]int64{}
	unixSockets.dump(unix.AF_UNIX, 0, s.readers[0].buffer, buffers)
	if s.networkBuffers() >= minNetworkBuffers {
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			networkSockets.dump(family, unix.IPPROTO_TCP, s.readers[0].buffer, buffers)
			networkSockets.dump(family, unix.IPPROTO_UDP, s.readers[0].buffer, buffers)
		}
	}
	return buffers
}

// dump adds the sockets of one protocol to buffers. If the kernel cannot list them, their memory shows only in a
// cgroup's counters.
func (f socketFamily) dump(family, protocol byte, scratch []byte, buffers map[uint64]int64) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	request := make([]byte, f.requestBytes)
	request[0], request[1], request[f.flagsAt] = family, protocol, f.flags
	const allStatesButTimeWait = ^uint32(1 << unix.BPF_TCP_TIME_WAIT)
	binary.NativeEndian.PutUint32(request[4:], allStatesButTimeWait)
	header, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{ // a structure of numbers always encodes
		Len: uint32(unix.SizeofNlMsghdr + len(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP,
	})
	if _, err := unix.Write(fd, append(header, request...)); err != nil {
		return
	}
	for {
		n, err := procfile.File(fd).Read(scratch)
		if err != nil {
			return
		}
		messages, err := syscall.ParseNetlinkMessage(scratch[:n])
		if err != nil {
			return
		}
		for _, message := range messages {
			if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY || len(message.Data) < f.replyBytes { // the end, or an error
				return
			}
			if bytes := f.memoryIn(message.Data[f.replyBytes:]); bytes > 0 {
				buffers[uint64(binary.NativeEndian.Uint32(message.Data[f.inodeAt:]))] = bytes
			}
		}
	}
}

// memoryIn returns the size of a socket's buffers, from the netlink attributes of its reply.
func (f socketFamily) memoryIn(attributes []byte) int64 {
	for len(attributes) >= unix.SizeofRtAttr {
		length := int(binary.NativeEndian.Uint16(attributes))
		if length < unix.SizeofRtAttr || length > len(attributes) {
			break
		}
		figure := func(index int) int64 {
			return int64(binary.NativeEndian.Uint32(attributes[unix.SizeofRtAttr+4*index:]))
		}
		if binary.NativeEndian.Uint16(attributes[2:]) == f.memoryAttribute && length > unix.SizeofRtAttr+4*unix.SK_MEMINFO_WMEM_QUEUED {
			// TCP counts the data in flight in both WMEM_ALLOC and WMEM_QUEUED. Other protocols use only WMEM_ALLOC.
			return figure(unix.SK_MEMINFO_RMEM_ALLOC) + max(figure(unix.SK_MEMINFO_WMEM_ALLOC), figure(unix.SK_MEMINFO_WMEM_QUEUED))
		}
		attributes = attributes[min(len(attributes), (length+unix.RTA_ALIGNTO-1)&^(unix.RTA_ALIGNTO-1)):]
	}
	return 0
}

// socketBytes adds up the buffers of the distinct sockets that the processes have open.
func socketBytes(processes []*ProcessSample, buffers map[uint64]int64) (bytes int64) {
	counted := map[uint64]bool{}
	for _, p := range processes {
		for _, inode := range p.sockets {
			if buffers[inode] > 0 && !counted[inode] {
				counted[inode] = true
				bytes += buffers[inode]
			}
		}
	}
	return bytes
}
