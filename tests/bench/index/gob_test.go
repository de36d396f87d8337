package index

import (
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
)

// openGob decodes a private copy in each process, from a file that the first process writes.
func openGob(c corpus) (lookupFunc, error) {
	if _, err := os.Stat(c.savedIndex()); errors.Is(err, fs.ErrNotExist) {
		if err := saveGob(c); err != nil {
			return nil, err
		}
	}
	saved, err := os.Open(c.savedIndex())
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	var index heapIndex
	if err := gob.NewDecoder(saved).Decode(&index); err != nil {
		return nil, err
	}
	return func(word string, limit int, sum *checksum) {
		postings := index.Words[word]
		for _, p := range postings[:min(limit, len(postings))] {
			file := &index.Files[p.File]
			addLine(sum, file.Path, p.Line, file.Lines[p.Line])
		}
	}, nil
}

// saveGob renames the file into place, so that no process reads a part of it.
func saveGob(c corpus) error {
	index, err := c.buildIndex()
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(c.dir, "draft")
	if err != nil {
		return err
	}
	err = gob.NewEncoder(draft).Encode(index)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), c.savedIndex())
}
