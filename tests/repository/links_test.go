package repository

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// page is a file of the manual. Its name is relative to the top of the repository.
type page struct{ name, text string }

// manual returns the README, and then the changelog and the pages in docs.
func manual(t *testing.T, root string) []page {
	t.Helper()
	names, _ := filepath.Glob(filepath.Join(root, "docs/*.md"))
	if len(names) == 0 {
		t.Fatal("docs has no pages")
	}
	var pages []page
	for _, path := range append([]string{filepath.Join(root, "README.md"), filepath.Join(root, "CHANGELOG.md")}, names...) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages = append(pages, page{strings.TrimPrefix(path, root+"/"), string(text)})
	}
	return pages
}

var (
	code        = regexp.MustCompile("(?s)```.*?```|`[^`]*`")
	link        = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`) // a colon would make it absolute
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// anchors returns the names that GitHub gives to the page's headings.
func (p page) anchors() (names []string) {
	for _, match := range heading.FindAllStringSubmatch(p.text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestLinksResolveAndTheReadmeReachesEveryPage(t *testing.T) {
	root := harness.Root(t)
	pages := manual(t, root)
	anchors := map[string][]string{}
	for _, p := range pages {
		anchors[p.name] = p.anchors()
	}
	inReadme := map[string]bool{"README.md": true}
	for _, p := range pages {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(p.text, ""), -1) {
			target, anchor := p.name, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(p.name), match[1])
			}
			if _, err := os.Stat(filepath.Join(root, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.name, target)
			} else if anchor != "" && !slices.Contains(anchors[target], anchor) {
				t.Errorf("%s links to %s, which has no heading #%s", p.name, target, anchor)
			}
			inReadme[target] = inReadme[target] || p.name == "README.md"
		}
		if !inReadme[p.name] {
			t.Errorf("the README has no link to %s", p.name)
		}
	}
}
