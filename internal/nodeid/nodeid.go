// Package nodeid identifies the machine, the network namespace and the node in which this process runs.
// It ignores host names, which containers and misconfigured clusters make unreliable.
package nodeid

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
)

// ID holds three digests, which ranks compare to learn what they share.
type ID struct {
	Machine string // equal for ranks under one kernel, which compete for its CPUs
	Network string // equal for ranks that share a loopback interface
	Node    string // equal for ranks that can share memory
}

// Read returns the ID of this process. To pass a memory segment to each other, ranks must share a kernel,
// a network namespace and a user. Ranks with different labels are on different nodes even then.
func Read(label string) (ID, error) {
	bootID, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/net")
	if err := cmp.Or(bootErr, namespaceErr); err != nil {
		return ID{}, fmt.Errorf("identifying this node: %w", err)
	}
	boot := string(bootID)
	return ID{Machine: digest(boot), Network: digest(boot + namespace), Node: digest(fmt.Sprintln(boot, namespace, os.Geteuid(), label))}, nil
}

func digest(text string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))) }
