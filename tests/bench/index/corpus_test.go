package index

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// These counts give about 1 MiB of shared index for each MiB that is asked for.
const (
	filesPerMiB      = 4
	linesPerFile     = 1400
	wordsPerLine     = 12
	vocabularyPerMiB = 4096
)

// corpus is a directory of synthetic text.
type corpus struct {
	dir string
	mib int // the size of its index
}

func (c corpus) vocabulary() int { return c.mib * vocabularyPerMiB }

func (c corpus) textDir() string { return filepath.Join(c.dir, "text") }

// savedIndex is the path at which a way may save its index.
func (c corpus) savedIndex() string { return filepath.Join(c.dir, "index") }

// appendWord spells the word of a frequency rank. As in a language, frequent words are shorter.
func appendWord(text []byte, rank int) []byte {
	for n := rank + 26*26; n > 0; n /= 26 {
		text = append(text, 'a'+byte(n%26))
	}
	return text
}

// newCorpus writes files whose words follow Zipf's law. The seed is fixed, so every run has the same text.
func newCorpus(t testing.TB, mib int) corpus {
	c := corpus{t.TempDir(), mib}
	harness.Check(t, os.Mkdir(c.textDir(), 0o700))
	ranks := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 2.7, uint64(c.vocabulary()-1))
	var text []byte
	for i := range mib * filesPerMiB {
		text = text[:0]
		for range linesPerFile {
			for range wordsPerLine {
				text = append(appendWord(text, int(ranks.Uint64())), ' ')
			}
			text[len(text)-1] = '\n'
		}
		harness.Check(t, os.WriteFile(filepath.Join(c.textDir(), fmt.Sprintf("%06d", i)), text, 0o600))
	}
	return c
}

// heapIndex is the index as plain Go. Every way starts by building one, so this file counts towards the lines of none.
type heapIndex struct {
	Files []file
	Words map[string][]posting
}

type file struct {
	Path  string
	Lines []string
}

// posting says that Files[File].Lines[Line] has a word.
type posting struct{ File, Line int32 }

func (c corpus) buildIndex() (*heapIndex, error) {
	entries, err := os.ReadDir(c.textDir())
	if err != nil {
		return nil, err
	}
	index := &heapIndex{Words: map[string][]posting{}}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(c.textDir(), entry.Name()))
		if err != nil {
			return nil, err
		}
		lines := strings.Split(strings.TrimSuffix(string(content), "\n"), "\n")
		for i, line := range lines {
			here := posting{int32(len(index.Files)), int32(i)}
			for word := range strings.FieldsSeq(line) {
				if postings := index.Words[word]; len(postings) == 0 || postings[len(postings)-1] != here {
					index.Words[word] = append(postings, here)
				}
			}
		}
		index.Files = append(index.Files, file{entry.Name(), lines})
	}
	return index, nil
}
