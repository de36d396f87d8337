// Package users finds the user that somebody names on the command line.
package users

import (
	"strconv"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/passwd"
)

// Find returns the uid for a name or a number. A number needs an account or, as in a container, a job.
func Find(name string, collector *accounting.Collector) (int, error) {
	uid, noAccount := passwd.UID(name)
	if noAccount == nil {
		return uid, nil
	}
	if uid, err := strconv.Atoi(name); err == nil && uid >= 0 {
		sample, err := collector.Collect(accounting.Node().OfUser(uid).CgroupsOnly())
		if err != nil || len(accounting.Derive(sample).Jobs) > 0 {
			return uid, err
		}
	}
	return 0, noAccount
}
