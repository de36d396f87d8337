package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/onecopy-hpc/onecopy/win"
)

// index is the value that the servers share. It is ordinary Go, except that win.Map takes the place of a built-in map.
type index struct {
	Files []file
	Words win.Map[string, []posting] // by the word in lower case
}

type file struct {
	Path  string
	Lines []string
}

// posting says that Files[File].Lines[Line] has a word.
type posting struct{ File, Line int32 }

// inputs is the paths of the files to index.
type inputs []string

// build reads the files. It leaves out those with a NUL byte, which are not text.
func (paths inputs) build(context.Context, *win.Arena) (*index, error) {
	var files []file
	words := map[string][]posting{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if slices.Contains(content, 0) {
			continue
		}
		var lines []string
		for line := range strings.Lines(string(content)) {
			here := posting{int32(len(files)), int32(len(lines))}
			lines = append(lines, strings.TrimRight(line, "\r\n"))
			for word := range strings.FieldsFuncSeq(strings.ToLower(line), separatesWords) {
				if postings := words[word]; len(postings) == 0 || postings[len(postings)-1] != here {
					words[word] = append(postings, here)
				}
			}
		}
		files = append(files, file{path, lines})
	}
	if len(files) == 0 {
		return nil, errors.New("found no text file")
	}
	fmt.Printf("Indexed %d words in %d files.\n", len(words), len(files))
	return &index{files, win.MapOf(words)}, nil
}

func separatesWords(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) }

// scan lists the regular files in roots, without hidden ones such as those in .git. The version changes whenever a file's path,
// size or modification time does. The cache file is left out, or else saving it would change the version.
func scan(roots []string, cache string) (paths inputs, version string, err error) {
	cacheInfo, _ := os.Stat(cache) // if there is no cache file, os.SameFile matches nothing
	stamps := map[string]string{}
	for _, root := range roots {
		root, err := filepath.EvalSymlinks(root)
		if err != nil {
			return nil, "", err
		}
		err = filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			hidden := path != root && strings.HasPrefix(filepath.Base(path), ".")
			switch {
			case hidden && info != nil && info.IsDir():
				return filepath.SkipDir
			case hidden:
				return nil
			case err == nil && info.Mode().IsRegular() && !os.SameFile(info, cacheInfo):
				stamps[path] = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
			}
			return err
		})
		if err != nil {
			return nil, "", err
		}
	}
	return slices.Sorted(maps.Keys(stamps)), fmt.Sprintf("%q", stamps), nil // fmt sorts a map's keys
}
