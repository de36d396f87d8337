// Peers measures onecopy against MPI libraries on the same work, in interleaved timings, and prints tables of ratios.
// `make bench` installs the libraries and runs it, in a network namespace of its own (isolate.sh).
//
// The work is written once in Go (ours) and once in C (c/peer.c). This driver chooses the rows, tells both programs what
// to run (job.go), and checks the data and the link (measure.go).
package main

import (
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

const usage = `Usage, from the repository's root: peers [flags] DIRECTORY...
Each directory holds a peer: an installation of Open MPI or MPICH, or another checkout of onecopy.`

type options struct {
	setting, operation *regexp.Regexp
	sizes              sizeChoice
	rounds             int
	duration           time.Duration
	plot               string
	scale, buildOnly   bool
}

func main() {
	log.SetFlags(0)
	everything := regexp.MustCompile("")
	o := options{setting: everything, operation: everything}
	flag.Func("setting", "run only the settings whose whole names match this `PATTERN`: "+settingNames(), wholeMatch(&o.setting))
	flag.Func("op", "run only the operations whose whole names match this `PATTERN`", wholeMatch(&o.operation))
	flag.Uint64Var(&o.sizes.seed, "seed", rand.Uint64N(1e6), "draw the sizes from this `SEED`, which is new in each run")
	flag.IntVar(&o.sizes.count, "sizes", 0, "draw `N` sizes for each operation, and not the 1 to 4 that the setting has")
	flag.Func("bytes", "use the sizes in this `LIST`, such as 24,100k,3M, and draw none", o.sizes.give)
	flag.IntVar(&o.rounds, "rounds", 3, "time each row `N` times on each library")
	flag.DurationVar(&o.duration, "time", 5*time.Millisecond, "let each timing, and the warm-up before it, take about this `DURATION`; less than the default is unfair to Go")
	flag.StringVar(&o.plot, "plot", "", "draw the fixed rows' latency and bandwidth against size in this SVG `FILE`")
	flag.BoolVar(&o.scale, "scale", false, "measure instead how onecopy grows from 2 to 384 ranks")
	flag.BoolVar(&o.buildOnly, "build", false, "only build the programs, so that the next run starts at once")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if o.rounds < 1 || o.duration < time.Microsecond || flag.NArg() == 0 && !o.scale {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(o, flag.Args()); err != nil {
		log.Fatal("peers: ", err)
	}
}

func settingNames() (names string) {
	for _, s := range settings {
		names += s.name() + ", "
	}
	return names + "heat, cg, fixed and floors"
}

func wholeMatch(pattern **regexp.Regexp) func(string) error {
	return func(text string) (err error) {
		*pattern, err = regexp.Compile("^(?:" + text + ")$")
		return err
	}
}

func (c *sizeChoice) give(list string) error {
	for text := range strings.SplitSeq(list, ",") {
		bytes, err := size.Parse(text)
		if err != nil {
			return err
		}
		c.given = append(c.given, int(bytes))
	}
	return nil
}

func run(o options, peers []string) error {
	c := &comparison{rounds: o.rounds, duration: o.duration, hangs: map[hang]bool{}}
	for _, dir := range append([]string{"."}, peers...) {
		l, err := buildLibrary(dir)
		if err != nil {
			return err
		}
		c.libraries = append(c.libraries, l)
	}
	ours := c.libraries[0]
	ours.name = "onecopy"
	c.floor = &library{name: "Floor", workloads: ours.workloads, launcher: ours.launcher}
	if o.buildOnly {
		return nil
	}
	if o.scale {
		return printScaling(ours, o.rounds, o.duration)
	}
	rows := slices.DeleteFunc(slices.Concat(wideRows(o.sizes), exampleRows(), fixedRows(), floorRows()), func(r *row) bool {
		return !o.setting.MatchString(r.setting) || !o.operation.MatchString(r.operation.name)
	})
	if len(rows) == 0 {
		return fmt.Errorf("no row has the setting %s and the operation %s", o.setting, o.operation)
	}
	fmt.Printf("Seed %d, %d rounds of %v.\n", o.sizes.seed, o.rounds, o.duration)
	c.run(rows)
	missed := c.printTables(rows)
	if o.plot != "" {
		if err := os.WriteFile(o.plot, drawPlot(c.libraries, rows), 0o644); err != nil {
			return err
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d targets are missed", missed)
	}
	return nil
}
