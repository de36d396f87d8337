package index

// openHeap builds a private copy in each process.
func openHeap(c corpus) (lookupFunc, error) {
	index, err := c.buildIndex()
	if err != nil {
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
