package index

import (
	"context"

	"github.com/onecopy-hpc/onecopy/win"
)

type sharedIndex struct {
	Files []file
	Words win.Map[string, []posting]
}

// openShared gives all processes one copy in shared memory.
func openShared(c corpus) (lookupFunc, error) {
	shared, err := win.ShareNamed(context.Background(), c.dir, func(context.Context, *win.Arena) (*sharedIndex, error) {
		index, err := c.buildIndex()
		if err != nil {
			return nil, err
		}
		return &sharedIndex{index.Files, win.MapOf(index.Words)}, nil
	}, win.CacheFile(c.savedIndex(), "1"))
	if err != nil {
		return nil, err
	}
	index := shared.Value()
	return func(word string, limit int, sum *checksum) {
		postings, _ := index.Words.Get(word)
		for _, p := range postings[:min(limit, len(postings))] {
			file := &index.Files[p.File]
			addLine(sum, file.Path, p.Line, file.Lines[p.Line])
		}
	}, nil
}
