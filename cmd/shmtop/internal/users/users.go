// Package users resolves the user that is named on the command line.
package users

import (
	"strconv"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/passwd"
)

// Find returns the uid for a user name or a number. A number without an account, as in a container, is accepted only if
// that uid owns a job.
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
