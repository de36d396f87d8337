package rma

import "context"

// StallServer makes this rank's server stop at the next atomic update, as if the process had, until resume is called.
func (w *Window[T]) StallServer(ctx context.Context) (resume func(), err error) {
	own := &w.targets[w.rank]
	return own.endBulk, w.beginBulk(ctx, own)
}
