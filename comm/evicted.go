package comm

import "github.com/onecopy-hpc/onecopy/internal/private"

func init() {
	private.Evicted = func(c private.Comm) error { return c.(*Comm).group.Evicted() }
	private.NoteLeft = func(c private.Comm, rank int) { c.(*Comm).job.notePeerError(c.(*Comm).group.Peer(rank), false) }
}
