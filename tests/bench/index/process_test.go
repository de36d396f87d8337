package index

import (
	"bufio"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"time"
)

// lookupFunc adds to sum the first lines that have a word, up to a limit.
type lookupFunc func(word string, limit int, sum *checksum)

// checksum depends on the lines that were found, and on their order.
type checksum uint64

// addLine reads only the last byte of the path and the text, so that the time of a lookup is that of reaching them.
func addLine[Text string | []byte](sum *checksum, path Text, line int32, text Text) {
	fields := checksum(line)<<32 | checksum(len(text))<<16 | checksum(path[len(path)-1])<<8 | checksum(text[len(text)-1])
	*sum = (*sum ^ *sum>>29 ^ fields) * 0x9e3779b97f4a7c15
}

// linesPerLookup is how many lines a timed lookup reads at most, as for a page of results.
const linesPerLookup = 10

// command is a line on the input of a holder. The holder answers it with one number.
type command string

const (
	readAll        command = "read-all"   // the checksum of every posting of every word
	readFirst      command = "read-first" // the checksum of the first lines of every word
	timeLookup     command = "lookup"     // nanoseconds
	timeCollection command = "collection" // nanoseconds
)

// hold is the program of a process that holds the index. Its arguments are the way's position in ways, and the corpus's directory
// and size. It prints the nanoseconds until its first answer, and then obeys commands until its input ends.
func hold(args []string) error {
	way, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	mib, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	c := corpus{args[1], mib}

	start := time.Now()
	lookup, err := ways[way].open(c)
	if err != nil {
		return err
	}
	lookup(string(appendWord(nil, 0)), linesPerLookup, new(checksum))
	startup := time.Since(start)
	// Garbage is returned before every answer, so that no way is charged for it, and no collection overlaps another process's timing.
	answer := func(number int64) {
		debug.FreeOSMemory()
		fmt.Println(number)
	}
	answer(int64(startup))

	commands := bufio.NewScanner(os.Stdin)
	for commands.Scan() {
		switch command(commands.Text()) {
		case readAll:
			answer(int64(sumOfVocabulary(c, lookup, math.MaxInt)))
		case readFirst:
			answer(int64(sumOfVocabulary(c, lookup, linesPerLookup)))
		case timeLookup:
			answer(int64(lookupTime(c, lookup)))
		case timeCollection:
			answer(int64(collectionTime()))
		default:
			return fmt.Errorf("unknown command %q", commands.Text())
		}
	}
	return commands.Err()
}

func sumOfVocabulary(c corpus, lookup lookupFunc, limit int) (sum checksum) {
	for rank := range c.vocabulary() {
		lookup(string(appendWord(nil, rank)), limit, &sum)
	}
	return sum
}

// lookupTime draws words evenly from the vocabulary, so few are in the CPU's caches. Some of them are in no file.
func lookupTime(c corpus, lookup lookupFunc) time.Duration {
	random := rand.New(rand.NewPCG(2, 2))
	words := make([]string, c.vocabulary()/4)
	for i := range words {
		words[i] = string(appendWord(nil, random.IntN(c.vocabulary())))
	}
	var sum checksum
	start := time.Now()
	for _, word := range words {
		lookup(word, linesPerLookup, &sum)
	}
	return time.Since(start) / time.Duration(len(words))
}

func collectionTime() time.Duration {
	times := make([]time.Duration, 5)
	for i := range times {
		start := time.Now()
		runtime.GC()
		times[i] = time.Since(start)
	}
	return median(times)
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}
