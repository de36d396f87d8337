package index

//go:generate flatc --go index.fbs
//go:generate gofmt -w schema

import (
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"slices"
	"syscall"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/onecopy-hpc/onecopy/tests/bench/index/schema"
)

// openFlatBuffers maps a file that the first process writes, so all processes read one copy in the page cache.
// The file has a hash table, because the format's own lookup, a binary search of sorted tables, has a cache miss at most steps.
func openFlatBuffers(c corpus) (lookupFunc, error) {
	if _, err := os.Stat(c.savedIndex()); errors.Is(err, fs.ErrNotExist) {
		if err := saveFlatBuffers(c); err != nil {
			return nil, err
		}
	}
	saved, err := os.Open(c.savedIndex())
	if err != nil {
		return nil, err
	}
	defer saved.Close()
	info, err := saved.Stat()
	if err != nil {
		return nil, err
	}
	mapped, err := syscall.Mmap(int(saved.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	index := schema.GetRootAsIndex(mapped, 0)
	mask := index.SlotsLength() - 1
	// Every accessor reads a vtable, so the files are resolved once, and not for each posting.
	files := make([]schema.File, index.FilesLength())
	paths := make([][]byte, len(files))
	for i := range files {
		index.Files(&files[i], i)
		paths[i] = files[i].Path()
	}
	return func(word string, limit int, sum *checksum) {
		var entry schema.Word
		for slot := fnv1a(word) & mask; ; slot = (slot + 1) & mask {
			position := index.Slots(slot)
			if position == 0 {
				return
			}
			index.Words(&entry, int(position-1))
			if string(entry.Text()) == word {
				break
			}
		}
		var p schema.Posting
		for i := range min(limit, entry.PostingsLength()) {
			entry.Postings(&p, i)
			file, line := p.File(), p.Line()
			addLine(sum, paths[file], line, files[file].Lines(int(line)))
		}
	}, nil
}

// fnv1a gives the same hash in every process, which hash/maphash does not.
func fnv1a(word string) int {
	hash := uint32(2166136261)
	for i := range len(word) {
		hash = (hash ^ uint32(word[i])) * 16777619
	}
	return int(hash)
}

// saveFlatBuffers renames the file into place, so that no process maps a part of it.
func saveFlatBuffers(c corpus) error {
	index, err := c.buildIndex()
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(c.dir, "draft")
	if err != nil {
		return err
	}
	_, err = draft.Write(encodeFlatBuffers(index, c.mib<<20))
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), c.savedIndex())
}

func encodeFlatBuffers(index *heapIndex, expectedBytes int) []byte {
	b := flatbuffers.NewBuilder(expectedBytes)
	var files, lines, words []flatbuffers.UOffsetT
	for _, file := range index.Files {
		lines = lines[:0]
		for _, line := range file.Lines {
			lines = append(lines, b.CreateString(line))
		}
		lineVector := b.CreateVectorOfTables(lines)
		path := b.CreateString(file.Path)
		schema.FileStart(b)
		schema.FileAddPath(b, path)
		schema.FileAddLines(b, lineVector)
		files = append(files, schema.FileEnd(b))
	}
	slots := make([]uint32, 2<<bits.Len(uint(len(index.Words)))) // at most half full, which keeps probes short
	for word, postings := range index.Words {
		schema.WordStartPostingsVector(b, len(postings))
		for _, p := range slices.Backward(postings) {
			schema.CreatePosting(b, p.File, p.Line)
		}
		postingVector := b.EndVector(len(postings))
		text := b.CreateString(word)
		schema.WordStart(b)
		schema.WordAddText(b, text)
		schema.WordAddPostings(b, postingVector)
		words = append(words, schema.WordEnd(b))
		slot := fnv1a(word) % len(slots)
		for slots[slot] != 0 {
			slot = (slot + 1) % len(slots)
		}
		slots[slot] = uint32(len(words))
	}
	schema.IndexStartSlotsVector(b, len(slots))
	for _, position := range slices.Backward(slots) {
		b.PrependUint32(position)
	}
	slotVector := b.EndVector(len(slots))
	fileVector := b.CreateVectorOfTables(files)
	wordVector := b.CreateVectorOfTables(words)
	schema.IndexStart(b)
	schema.IndexAddFiles(b, fileVector)
	schema.IndexAddWords(b, wordVector)
	schema.IndexAddSlots(b, slotVector)
	b.Finish(schema.IndexEnd(b))
	return b.FinishedBytes()
}
