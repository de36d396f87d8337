package comm

import "github.com/onecopy-hpc/onecopy/internal/private"

func init() {
	private.Evicted = func(c private.Comm) error { return c.(*Comm).group.Evicted() }
}
