package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/ports"
)

// PortRange is the ports from First to Last. The zero one leaves the choice to the library.
type PortRange = ports.Range

// portList has a port for each rank. A node's ranks take consecutive ones where they can, and it travels as runs
// of those, so that what every rank must be told grows with the nodes and not with the ranks.
type portList []uint16

type portRun [2]int // the first, and how many

func (l portList) MarshalJSON() ([]byte, error) {
	var runs []portRun
	for _, port := range l {
		if last := len(runs) - 1; last < 0 || runs[last][0]+runs[last][1] != int(port) {
			runs = append(runs, portRun{int(port), 0})
		}
		runs[len(runs)-1][1]++
	}
	return json.Marshal(runs)
}

func (l *portList) UnmarshalJSON(text []byte) error {
	var runs []portRun
	err := json.Unmarshal(text, &runs)
	*l = nil
	for _, run := range runs {
		for i := 0; i < run[1] && len(*l) < MaxRanks; i++ {
			*l = append(*l, uint16(run[0]+i))
		}
	}
	return err
}

// likelyPort returns the nth of a run of ports that is the same for a node's ranks, and lies where the kernel would choose.
func likelyPort(secret []byte, node, nth, locals int) PortRange {
	var first, last int
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &first, &last); err != nil || last-first < locals {
		return PortRange{}
	}
	digest := sha256.Sum256(fmt.Append(nil, node, secret))
	start := int(binary.LittleEndian.Uint32(digest[:])) % (last - first + 1 - locals)
	return PortRange{First: uint16(first + start + nth), Last: uint16(first + start + nth)}
}
