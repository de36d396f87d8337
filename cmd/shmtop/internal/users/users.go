// Package users finds the user that somebody names on the command line.
package users

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/accounting"
)

// Find returns the uid for a name or a number. A number needs an account or, as in a container, a job.
func Find(name string, collector *accounting.Collector) (int, error) {
	// Without cgo, os/user reads only /etc/passwd, and a cluster's users are in a directory service.
	if out, err := exec.Command("id", "-u", "--", name).Output(); err == nil && name != "" {
		return strconv.Atoi(strings.TrimSpace(string(out)))
	}
	if uid, err := strconv.Atoi(name); err == nil && uid >= 0 {
		sample, err := collector.Collect(accounting.Node().OfUser(uid).CgroupsOnly())
		if err != nil || len(accounting.Derive(sample).Jobs) > 0 {
			return uid, err
		}
	}
	return 0, fmt.Errorf("user %q: no such user", name)
}
