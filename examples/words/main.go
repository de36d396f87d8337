// Words indexes text files, and looks up words over HTTP. All servers that are given the same paths share one copy of the index,
// and a reload in any of them replaces it for all.
//
//	words -addr 127.0.0.1:8001 -cache docs.cache docs &
//	words -addr 127.0.0.1:8002 -cache docs.cache docs &
//	curl 127.0.0.1:8001/lookup/window
//	curl -X POST 127.0.0.1:8002/reload    # or send SIGHUP to a server
package main

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/onecopy-hpc/onecopy/win"
)

const usage = `usage: words [flags] FILE|DIRECTORY...

Indexes text files, and answers GET /lookup/WORD. Servers with the same paths share one index.
POST /reload or SIGHUP reads the files again, for all of them.

`

func main() {
	address := flag.String("addr", "127.0.0.1:0", "listen on `HOST:PORT`; port 0 picks a free one")
	cache := flag.String("cache", "", "save the index in `FILE`, and start from it if no input has changed")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() == 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), *address, *cache, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "words:", err)
		os.Exit(1)
	}
}

type server struct {
	roots []string // absolute and sorted, because they name the shared index
	cache string
	live  *win.Live[*index]
}

func run(ctx context.Context, address, cache string, args []string) error {
	// The handler comes first, so that a SIGHUP during the first build does not kill the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	s := &server{cache: cache}
	for _, arg := range args {
		root, err := filepath.Abs(arg)
		if err != nil {
			return err
		}
		s.roots = append(s.roots, root)
	}
	slices.Sort(s.roots)

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	paths, options, err := s.findInputs()
	if err != nil {
		return err
	}
	s.live, err = win.Follow(ctx, "words "+strings.Join(s.roots, ":"), paths.build, options...)
	if err != nil {
		return err
	}
	defer s.live.Close()

	go func() {
		for range hangups {
			_ = s.reload(ctx) // reload has printed its error
		}
	}()
	http.HandleFunc("GET /lookup/{word}", s.handleLookup)
	http.HandleFunc("POST /reload", s.handleReload)
	fmt.Printf("Listening on http://%s\n", listener.Addr())
	return http.Serve(listener, nil)
}

// findInputs returns the files to index, and the option that caches the index of their present contents.
func (s *server) findInputs() (paths inputs, options []win.Option, err error) {
	paths, version, err := scan(s.roots, s.cache)
	if s.cache != "" {
		options = append(options, win.CacheFile(s.cache, version))
	}
	return paths, options, err
}

// reload replaces the index of every server, and prints the outcome.
func (s *server) reload(ctx context.Context) error {
	paths, options, err := s.findInputs()
	if err == nil {
		err = s.live.Replace(ctx, paths.build, options...)
	}
	if err != nil {
		err = fmt.Errorf("the reload failed, so the old index stays: %w", err)
		fmt.Fprintln(os.Stderr, "words:", err)
		return err
	}
	fmt.Println("Reloaded.")
	return nil
}

func (s *server) handleReload(w http.ResponseWriter, r *http.Request) {
	if err := s.reload(r.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprintln(w, "Reloaded.")
}

// handleLookup answers with the lines that have a word, in the format of grep -n.
func (s *server) handleLookup(w http.ResponseWriter, r *http.Request) {
	// The whole answer comes from one index, even if a reload finishes meanwhile.
	index, release := s.live.Acquire()
	defer release()
	postings, found := index.Words.Get(strings.ToLower(r.PathValue("word")))
	if !found {
		http.Error(w, "no line has that word", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for _, p := range postings {
		file := index.Files[p.File]
		fmt.Fprintf(w, "%s:%d:%s\n", file.Path, p.Line+1, file.Lines[p.Line])
	}
}
