// Package index compares four ways for several processes to hold the same word index, and prints a Markdown table.
//
//	go test ./tests/bench/index -bench . -benchtime 1x [-mib 200]
package index

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/accounting"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

var indexMiB = flag.Int("mib", 200, "the approximate size of the index, in MiB")

const processes = 4

func TestMain(m *testing.M) { harness.Main(m, harness.Programs{"hold": hold}) }

var ways = []struct {
	name    string
	open    func(corpus) (lookupFunc, error)
	sources []string // the files that a user would write
}{
	{"`win.ShareNamed`", openShared, []string{"shared_test.go"}},
	{"Heap, built", openHeap, []string{"heap_test.go"}},
	{"Heap, from gob", openGob, []string{"gob_test.go"}},
	{"FlatBuffers, mmap", openFlatBuffers, []string{"flatbuffers_test.go", "index.fbs"}},
}

// result is the figures of one way. Its sizes are in bytes.
type result struct {
	need, pageCache, peakRSS, hugePages, savedFile int64
	first, further, restart, lookup, collection    time.Duration
	lines                                          int
	sum                                            checksum
}

// holder is a process that runs hold.
type holder struct {
	*harness.Process
	t       testing.TB
	answers int // how many have been received
}

func startHolder(t testing.TB, way int, c corpus) (_ *holder, startup time.Duration) {
	h := &holder{Process: harness.Start(t, harness.Program("hold", strconv.Itoa(way), c.dir, strconv.Itoa(c.mib))), t: t}
	return h, time.Duration(h.receive())
}

func (h *holder) ask(c command) int64 {
	_, err := fmt.Fprintln(h.Stdin, c)
	harness.Check(h.t, err)
	return h.receive()
}

func (h *holder) receive() int64 {
	h.answers++
	number, err := strconv.ParseInt(strings.Fields(h.AwaitOutput("\n", h.answers))[h.answers-1], 10, 64)
	harness.Check(h.t, err)
	return number
}

// stop fails if the process has printed a warning, such as that its cache file could not be saved.
func (h *holder) stop() {
	harness.Check(h.t, h.Stdin.Close())
	if got := h.Wait(); got.Code != 0 || got.Stderr != "" {
		h.t.Fatalf("%+v", got)
	}
}

// hugePages returns how much of its memory the process maps with huge pages, which make lookups faster.
func (h *holder) hugePages() (bytes int64) {
	rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", h.Pid))
	harness.Check(h.t, err)
	for line := range strings.Lines(string(rollup)) {
		name, value, _ := strings.Cut(line, ":")
		if name == "AnonHugePages" || name == "ShmemPmdMapped" || name == "FilePmdMapped" {
			amount, err := size.Parse(strings.TrimSpace(value))
			harness.Check(h.t, err)
			bytes += amount
		}
	}
	return bytes
}

// medianAnswer asks one holder at a time, so that each has the CPUs to itself.
func medianAnswer(holders []*holder, c command) time.Duration {
	var times []time.Duration
	for _, h := range holders {
		times = append(times, time.Duration(h.ask(c)))
	}
	return median(times)
}

// measureMemory takes the figures that shmtop gives for the holders as one job.
func (r *result) measureMemory(t testing.TB) {
	sample, err := new(accounting.Collector).Collect(accounting.Descendants(os.Getpid()).Alone())
	harness.Check(t, err)
	jobs := accounting.Derive(sample).Jobs
	if len(jobs) != 1 || !jobs[0].Complete || len(jobs[0].Processes) != processes {
		t.Fatalf("want one job of %d readable processes, got %+v", processes, jobs)
	}
	job := jobs[0]
	r.need = *job.Need
	r.pageCache = job.Breakdown.CleanFiles + job.Breakdown.DirtyFiles
	for _, process := range job.Processes {
		r.peakRSS = max(r.peakRSS, *process.HighWater)
	}
}

func measure(t testing.TB, way int, c corpus) (r result) {
	holders := make([]*holder, processes)
	startups := make([]time.Duration, processes)
	for i := range holders {
		holders[i], startups[i] = startHolder(t, way, c)
	}
	r.first = startups[0]
	r.further = median(startups[1:])

	// Reading first keeps page faults out of the lookups' time, and makes the memory that of a server in use.
	// Only one process reads every posting, since that takes as long as a build.
	last := holders[processes-1]
	r.sum = checksum(last.ask(readAll))
	firstLines := last.ask(readFirst)
	wantSameAnswers := func(h *holder) {
		if sum := h.ask(readFirst); sum != firstLines {
			t.Fatalf("%s: one process has the checksum %x, and another has %x", ways[way].name, checksum(firstLines), checksum(sum))
		}
	}
	for _, h := range holders[:processes-1] {
		wantSameAnswers(h)
	}
	r.measureMemory(t)
	r.hugePages = last.hugePages()
	r.lookup = medianAnswer(holders, timeLookup)
	r.collection = medianAnswer(holders, timeCollection)
	for _, h := range holders {
		h.stop()
	}

	restarted, restart := startHolder(t, way, c)
	r.restart = restart
	wantSameAnswers(restarted)
	restarted.stop()
	if info, err := os.Stat(c.savedIndex()); err == nil {
		r.savedFile = info.Size()
		harness.Check(t, os.Remove(c.savedIndex()))
	}
	r.lines = linesOfCode(t, ways[way].sources)
	return r
}

// linesOfCode counts the lines that are neither blank nor a comment.
func linesOfCode(t testing.TB, paths []string) (count int) {
	for _, path := range paths {
		source, err := os.ReadFile(path)
		harness.Check(t, err)
		for line := range strings.Lines(string(source)) {
			if code := strings.TrimSpace(line); code != "" && !strings.HasPrefix(code, "//") {
				count++
			}
		}
	}
	return count
}

// measureAll returns a result for each way, and fails unless all ways give the same answers.
func measureAll(t testing.TB, mib int) []result {
	c := newCorpus(t, mib)
	results := make([]result, len(ways))
	for way := range ways {
		results[way] = measure(t, way, c)
		if sum := results[way].sum; sum == 0 || sum != results[0].sum {
			t.Fatalf("%s has the checksum %x, and %s has %x", ways[way].name, sum, ways[0].name, results[0].sum)
		}
	}
	return results
}

// formatMiB keeps one unit, so that the columns compare.
func formatMiB(bytes int64) string { return fmt.Sprintf("%.0f MiB", float64(bytes)/size.MiB) }

// formatTime keeps three digits.
func formatTime(d time.Duration) string {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	text := d.Round(unit).String()
	number := strings.TrimRight(text, "nµms")
	return number + " " + text[len(number):]
}

func table(results []result) string {
	var text strings.Builder
	text.WriteString("| |")
	for _, way := range ways {
		fmt.Fprintf(&text, " %s |", way.name)
	}
	fmt.Fprintf(&text, "\n|---|%s\n", strings.Repeat("--:|", len(ways)))
	row := func(title string, cell func(result) string) {
		fmt.Fprintf(&text, "| %s |", title)
		for _, r := range results {
			fmt.Fprintf(&text, " %s |", cell(r))
		}
		text.WriteString("\n")
	}
	row(fmt.Sprintf("Need of %d processes", processes), func(r result) string { return formatMiB(r.need) })
	row("Mapped page cache, not in need", func(r result) string { return formatMiB(r.pageCache) })
	row("Highest peak RSS of a process", func(r result) string { return formatMiB(r.peakRSS) })
	row("In huge pages, in a further process", func(r result) string { return formatMiB(r.hugePages) })
	row("Saved file", func(r result) string { return formatMiB(r.savedFile) })
	row("Start of the first process, with no file", func(r result) string { return formatTime(r.first) })
	row("Start of the first process, with the file", func(r result) string { return formatTime(r.restart) })
	row("Start of a further process", func(r result) string { return formatTime(r.further) })
	row("Lookup", func(r result) string { return formatTime(r.lookup) })
	row("Garbage collection", func(r result) string { return formatTime(r.collection) })
	row("Lines of code", func(r result) string { return strconv.Itoa(r.lines) })
	row("Checksum of the answers", func(r result) string { return fmt.Sprintf("%08x", r.sum>>32) })
	return text.String()
}

func BenchmarkIndex(b *testing.B) {
	if *indexMiB < 1 || *indexMiB > 1500 {
		b.Fatalf("-mib is %d, but must be from 1 to 1500, since a FlatBuffers file ends at 2 GiB", *indexMiB)
	}
	fmt.Printf("\n%s\n", table(measureAll(b, *indexMiB)))
}

func TestAllWaysGiveTheSameAnswers(t *testing.T) {
	t.Log("\n" + table(measureAll(t, 1)))
}
