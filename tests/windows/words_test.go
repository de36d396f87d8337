package windows

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// wordsDir is a directory of inputs for examples/words.
type wordsDir struct {
	t    *testing.T
	path string
}

func newWordsDir(t *testing.T) wordsDir {
	path, err := filepath.EvalSymlinks(t.TempDir()) // the server prints resolved paths
	harness.Check(t, err)
	return wordsDir{t, path}
}

// write gives a file its text, and a modification time in seconds since 1970.
func (d wordsDir) write(name, text string, modified int64) {
	d.t.Helper()
	path := filepath.Join(d.path, name)
	harness.Check(d.t, os.MkdirAll(filepath.Dir(path), 0o700))
	harness.Check(d.t, os.WriteFile(path, []byte(text), 0o600))
	harness.Check(d.t, os.Chtimes(path, time.Time{}, time.Unix(modified, 0)))
}

type wordsServer struct {
	*harness.Process
	dir wordsDir
	url string
}

func (d wordsDir) serve(args ...string) wordsServer {
	d.t.Helper()
	p := harness.Start(d.t, append([]string{harness.Binary(d.t, "examples/words"), "-addr", "127.0.0.1:0"}, args...))
	_, url, _ := strings.Cut(p.AwaitOutput("Listening on ", 1), "Listening on ")
	return wordsServer{p, d, strings.TrimSpace(url)}
}

// request returns the status and the body of an answer, with paths relative to the directory.
func (s wordsServer) request(method, path string) (status int, body string) {
	t := s.dir.t
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, s.url+path, nil)
	harness.Check(t, err)
	response, err := (&http.Client{Timeout: harness.Timeout}).Do(request)
	harness.Check(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	harness.Check(t, err)
	return response.StatusCode, strings.ReplaceAll(string(content), s.dir.path+"/", "")
}

// wantLines checks the answer for a word. With no lines, the word must be unknown.
func (s wordsServer) wantLines(word string, lines ...string) {
	s.dir.t.Helper()
	wantStatus, want := http.StatusOK, strings.Join(lines, "\n")+"\n"
	if len(lines) == 0 {
		wantStatus, want = http.StatusNotFound, "no line has that word\n"
	}
	if status, got := s.request("GET", "/lookup/"+word); status != wantStatus || got != want {
		s.dir.t.Errorf("%q: got %d %q, want %d %q", word, status, got, wantStatus, want)
	}
}

func (s wordsServer) wantReload(wantStatus int, parts ...string) {
	s.dir.t.Helper()
	status, body := s.request("POST", "/reload")
	if status != wantStatus {
		s.dir.t.Fatalf("the reload gave %d %q, want %d", status, body, wantStatus)
	}
	harness.WantText(s.dir.t, body, parts...)
}

// stop ends the server, and checks how many times it has built the index.
func (s wordsServer) stop(wantBuilds int) {
	s.dir.t.Helper()
	s.Signal(syscall.SIGTERM)
	if got := s.Wait(); strings.Count(got.Stdout, "Indexed ") != wantBuilds {
		s.dir.t.Errorf("want %d builds, got %+v", wantBuilds, got)
	}
}

func TestWordsFindsLinesOfTextFiles(t *testing.T) {
	t.Parallel()
	dir := newWordsDir(t)
	dir.write("clean", "One copy, one node\n\nÜber one", 1)
	dir.write("sub/crlf", "One copy, one node\r\n\r\nÜber one\r\n", 1)
	dir.write("binary", "one\x00", 1)
	dir.write(".hidden", "one", 1)
	dir.write(".git/config", "one", 1)
	s := dir.serve(dir.path, dir.path+"/clean")
	s.wantLines("ONE", "clean:1:One copy, one node", "clean:3:Über one", "sub/crlf:1:One copy, one node", "sub/crlf:3:Über one")
	s.wantLines("über", "clean:3:Über one", "sub/crlf:3:Über one")
	s.wantLines("cop")
}

func TestWordsServersShareAnIndexAndItsReloads(t *testing.T) {
	t.Parallel()
	dir := newWordsDir(t)
	dir.write("a", "old text", 1)
	first := dir.serve(dir.path)
	dir.write("a", "new text", 2)
	second := dir.serve(dir.path + "/.")
	second.wantLines("text", "a:1:old text")

	second.wantReload(http.StatusOK)
	first.wantLines("text", "a:1:new text")
	second.wantLines("text", "a:1:new text")
	first.wantLines("old")

	dir.write("b", "more text", 3)
	first.Signal(syscall.SIGHUP)
	first.AwaitOutput("Reloaded.", 1)
	first.stop(2)
	second.wantLines("text", "a:1:new text", "b:1:more text")
	second.stop(1)
}

func TestWordsKeepsItsIndexIfAReloadFails(t *testing.T) {
	t.Parallel()
	dir := newWordsDir(t)
	path := dir.path + "/a"
	dir.write("a", "old text", 1)
	first, second := dir.serve(path), dir.serve(path)

	dir.write("a", "binary text\x00", 2)
	first.wantReload(http.StatusInternalServerError, "the old index stays", "no text file")
	harness.Check(t, os.Remove(path))
	second.Signal(syscall.SIGHUP)
	harness.Eventually(t, "the server says why", func() bool { return strings.Contains(second.Stderr(), path+": no such file") })
	first.wantLines("text", "a:1:old text")
	second.wantLines("text", "a:1:old text")

	dir.write("a", "new text", 3)
	second.wantReload(http.StatusOK)
	first.wantLines("text", "a:1:new text")
}

func TestWordsRestartsFromItsCache(t *testing.T) {
	t.Parallel()
	dir := newWordsDir(t)
	args := []string{"-cache", dir.path + "/cache", dir.path} // the cache file among the inputs must not change their version
	restart := func(wantLine string, wantBuilds int) {
		t.Helper()
		s := dir.serve(args...)
		s.wantLines("text", wantLine)
		s.stop(wantBuilds)
	}
	reloadWith := func(text string, modified int64) {
		t.Helper()
		s := dir.serve(args...)
		dir.write("a", text, modified)
		s.wantReload(http.StatusOK)
		s.stop(1)
	}
	dir.write("a", "old text", 1)
	restart("a:1:old text", 1)
	restart("a:1:old text", 0)

	dir.write("a", "new text", 2) // only the time tells this file from the last
	restart("a:1:new text", 1)
	dir.write("a", "longer text", 2) // only the size does
	restart("a:1:longer text", 1)

	// A reload must save its index under the version of the inputs that it read, not of those that the server started with.
	reloadWith("reloaded text", 3)
	restart("a:1:reloaded text", 0)
	reloadWith("withdrawn text", 4)
	dir.write("a", "reloaded text", 3)
	restart("a:1:reloaded text", 1)
}
