package join

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"

	"github.com/onecopy-hpc/onecopy/internal/ports"
)

// MaxRanks is the size of the largest job.
const MaxRanks = 1 << 22

// portList has a port for each rank. It is run-length encoded, and the ranks of a node take consecutive ports
// where they can. So the directory that every rank must be sent grows with the nodes, and not with the ranks.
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

// likelyPort returns the port that a node's nth rank tries first. The node's ranks all derive the same run of
// consecutive ports from the job's secret, within the kernel's range of ephemeral ports.
func likelyPort(secret []byte, node, nth, locals int) ports.Range {
	var first, last int
	text, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(text), &first, &last); err != nil || last-first < locals {
		return ports.Range{}
	}
	digest := sha256.Sum256(fmt.Append(nil, node, secret))
	start := int(binary.LittleEndian.Uint32(digest[:])) % (last - first + 1 - locals)
	return ports.Range{First: uint16(first + start + nth), Last: uint16(first + start + nth)}
}
