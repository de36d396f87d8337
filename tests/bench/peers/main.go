// Peers measures onecopy against MPI libraries on the same work, in interleaved runs, and prints a table of ratios.
// `make bench` installs the libraries and runs it, in a network namespace that has only loopback.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
)

func main() {
	log.SetFlags(0)
	rounds := flag.Int("rounds", 7, "run each workload `N` times on each library")
	only := flag.String("only", "", "run only the trials whose names match this `PATTERN`")
	plot := flag.String("plot", "", "draw latency and bandwidth against size in this SVG `FILE`")
	scale := flag.Bool("scale", false, "measure instead how onecopy grows from 2 to 384 ranks")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage, from the repository's root: peers [flags] MPI_DIRECTORY...")
		flag.PrintDefaults()
	}
	flag.Parse()
	if *rounds < 1 || flag.NArg() == 0 && !*scale {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Args(), *rounds, *only, *plot, *scale); err != nil {
		log.Fatal("peers: ", err)
	}
}

func run(mpis []string, rounds int, only, plot string, scale bool) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "onecopy-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ours, err := buildOurs(dir)
	if err != nil {
		return err
	}
	if scale {
		return printScaling(ours, rounds)
	}
	libraries := []*library{ours}
	for i, prefix := range mpis {
		peer, err := buildPeer(prefix, fmt.Sprintf("%s/%d", dir, i))
		if err != nil {
			return err
		}
		libraries = append(libraries, peer)
	}
	var rows []*row
	for _, t := range slices.DeleteFunc(trials(), func(t trial) bool { return !wanted.MatchString(t.name) }) {
		log.Printf("%s ...", t.name)
		if err := t.run(libraries, rounds); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
		rows = append(rows, t.rows...)
	}
	missed := printTable(libraries, rows)
	if plot != "" {
		if err := os.WriteFile(plot, drawPlot(libraries, rows), 0o644); err != nil {
			return err
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d of %d rows miss their targets", missed, len(rows))
	}
	return nil
}
