package windows

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/internal/mappings"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
	"github.com/onecopy-hpc/onecopy/win"
)

type index struct {
	Label  string
	Built  time.Time
	Words  []string
	ByWord win.Map[string, int]
	Text   []byte
}

const indexWords, indexText = 20_000, 8 * size.MiB

func buildIndex(label string) func(context.Context, *win.Arena) (*index, error) {
	return func(context.Context, *win.Arena) (*index, error) {
		x, byWord := &index{Label: label, Built: time.Now(), Text: slices.Repeat([]byte{1}, indexText)}, map[string]int{}
		for i := range indexWords {
			x.Words = append(x.Words, label+strconv.Itoa(i))
			byWord[x.Words[i]] = i
		}
		x.ByWord = win.MapOf(byWord)
		return x, nil
	}
}

// describe reads all of an index. It returns its label, or what is wrong with it.
func (x *index) describe() string {
	for i := range indexWords {
		if found, _ := x.ByWord.Get(x.Label + strconv.Itoa(i)); found != i || x.Words[i] != x.Label+strconv.Itoa(i) {
			return fmt.Sprint("a wrong word ", i)
		}
	}
	if age := time.Since(x.Built); age < 0 || slices.Contains(x.Text, 0) || !storeFaults(x.Text) {
		return fmt.Sprint("a wrong or writable index of age ", age)
	}
	return x.Label
}

// valueMappings returns a process's mappings of images.
func valueMappings(pid int) []*procfs.ProcMap {
	process, _ := procfs.NewProc(pid)
	all, _ := process.ProcMaps()
	return slices.DeleteFunc(all, func(m *procfs.ProcMap) bool { return !strings.HasPrefix(m.Pathname, "/memfd:onecopy-value") })
}

// ownImage returns the inode of the one image that this process maps, and how many of its bytes are mapped privately.
func ownImage() (inode uint64, privateBytes int) {
	for _, m := range valueMappings(os.Getpid()) {
		inode = m.Inode
		if m.Perms.Private {
			privateBytes += int(m.EndAddr - m.StartAddr)
		}
	}
	return inode, privateBytes
}

// takeAddresses makes the pages from start to end unavailable, as far as they are free.
func takeAddresses(start, end uintptr) {
	step := min(end-start, 64*size.GiB)
	for ; start < end; start += step {
		_, _, _ = unix.Syscall6(unix.SYS_MMAP, start, step, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE, ^uintptr(0), 0)
	}
}

// takeImageAddresses takes all the addresses that mappings.RandomAddress gives.
func takeImageAddresses() {
	sample := mappings.RandomAddress(0)
	space := uintptr(1) << len(strconv.FormatUint(uint64(sample), 2))
	takeAddresses(space/64*35, space/64*40)
}

// shareIndex has the arguments: a cache file, and what the last rank takes first: "nothing", "all" addresses, or one of them.
func shareIndex(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		if address, err := strconv.ParseUint(args[1], 0, 64); world.Rank() == world.Size()-1 && err == nil {
			takeAddresses(uintptr(address), uintptr(address)+4096)
		} else if world.Rank() == world.Size()-1 && args[1] == "all" {
			takeImageAddresses()
		}
		shared, err := win.Share(ctx, world, buildIndex(args[1]), win.CacheFile(args[0], ""))
		if err != nil {
			return err
		}
		inode, private := ownImage()
		fmt.Printf("%s %d %#x %d\n", shared.Value().describe(), inode, valueMappings(os.Getpid())[0].StartAddr, private)
		return errors.Join(world.Barrier(ctx), shared.Close())
	})
}

func TestRanksAgreeOnAnAddressThatAllHaveFree(t *testing.T) {
	t.Parallel()
	cache := filepath.Join(t.TempDir(), "cache")
	run := func(taken string, flags ...string) (lines [][]string) {
		output := harness.Succeed(t, harness.Launch(t, 4, harness.Program("share-index", cache, taken), flags...)).Stdout
		for _, line := range slices.Compact(slices.Sorted(strings.Lines(output))) {
			lines = append(lines, strings.Fields(line))
			if !strings.HasPrefix(line, "nothing ") {
				t.Errorf("a rank does not have the cached index: %s", line)
			}
		}
		return lines
	}
	const address, private = 2, 3
	first := run("nothing")
	if moved := run(first[0][address]); len(first) != 1 || len(moved) != 1 || moved[0][address] == first[0][address] || moved[0][private] != "0" {
		t.Errorf("the ranks had %q, and with that address taken %q", first, moved)
	}
	if nodes := run(first[0][address], "--simulate-nodes", "2"); len(nodes) != 2 || nodes[0][private] != "0" || nodes[1][private] != "0" {
		t.Errorf("two nodes have %q", nodes)
	}
	// With no address in common, the one rank copies the pages with pointers, and no others.
	last := run("all")
	copied := 0
	for _, line := range last {
		bytes, _ := strconv.Atoi(line[private])
		copied += bytes
	}
	if len(last) != 2 || last[0][1] != last[1][1] || copied == 0 || copied > indexText/8 {
		t.Errorf("the ranks have %q", last)
	}
}

// followIndex follows a name and obeys its input: read, hold, release, replace LABEL, or stall, which is a build that never ends.
func followIndex(args []string) error {
	if len(args) > 1 {
		takeImageAddresses()
	}
	ctx := context.Background()
	live, err := win.Follow(ctx, args[0], buildIndex("first"))
	if err != nil {
		return err
	}
	var held *index
	var releaseHeld func()
	for input, step := bufio.NewScanner(os.Stdin), 1; input.Scan() && err == nil; step++ {
		x, release := live.Acquire()
		outcome := strings.Clone(x.describe())
		release()
		switch command, label, _ := strings.Cut(input.Text(), " "); command {
		case "hold":
			held, releaseHeld = live.Acquire()
		case "release":
			outcome = strings.Clone(held.describe())
			releaseHeld()
		case "use":
			outcome = held.Label
		case "replace":
			err = live.Replace(ctx, buildIndex(label))
		case "stall":
			err = live.Replace(ctx, func(context.Context, *win.Arena) (*index, error) {
				fmt.Printf("step %d: stalls\n", step)
				awaitLine()
				return nil, errors.New("no luck")
			})
		}
		fmt.Printf("step %d: %s\n", step, outcome)
	}
	return errors.Join(err, live.Close())
}

type follower struct {
	*harness.Process
	t     *testing.T
	steps int
}

func startFollower(t *testing.T, args ...string) *follower {
	return &follower{Process: harness.Start(t, harness.Program("follow-index", args...)), t: t}
}

func (f *follower) do(command, want string) {
	f.t.Helper()
	f.steps++
	_, err := fmt.Fprintln(f.Stdin, command)
	harness.Check(f.t, err)
	step := fmt.Sprintf("step %d: ", f.steps)
	harness.WantText(f.t, f.AwaitOutput(step, 1), step+want+"\n")
}

func (f *follower) awaitImages(count int) {
	f.t.Helper()
	harness.Eventually(f.t, fmt.Sprint("the follower maps ", count, " images"), func() bool {
		inodes := map[uint64]bool{}
		for _, m := range valueMappings(f.Pid) {
			inodes[m.Inode] = true
		}
		return len(inodes) == count
	})
}

func TestAReplacementReachesEveryFollowerThoughItsProcessHasGone(t *testing.T) {
	t.Parallel()
	name := rand.Text()
	reader := startFollower(t, name)
	reader.do("hold", "first")
	idle, relocating, replacer := startFollower(t, name), startFollower(t, name, "with no address"), startFollower(t, name)
	followers := []*follower{reader, idle, relocating}
	for _, f := range append(followers, replacer) {
		f.do("read", "first")
	}
	firstImage := valueMappings(idle.Pid)[0].Inode
	for _, f := range followers {
		f.Signal(syscall.SIGSTOP)
	}
	replacer.do("replace second", "first")
	replacer.do("replace third", "second")
	replacer.Signal(syscall.SIGKILL)
	replacer.Wait()
	for _, f := range followers {
		f.Signal(syscall.SIGCONT)
	}
	harness.Eventually(t, "the idle follower lets the old value go", func() bool {
		mapped := valueMappings(idle.Pid)
		return len(mapped) == 1 && mapped[0].Inode != firstImage
	})
	relocating.do("read", "third")
	reader.do("read", "third")
	reader.awaitImages(2)
	reader.do("release", "first")
	reader.awaitImages(1)
	startFollower(t, name).do("read", "third")

	_, _ = fmt.Fprintln(reader.Stdin, "use")
	harness.WantText(t, reader.Wait().Stderr, "onecopy: use of a shared value after Close or release", "value_test.go:")
}

func TestAReplacerThatDiesLeavesTheOldValueAndTheLock(t *testing.T) {
	t.Parallel()
	name := rand.Text()
	dying, next := startFollower(t, name), startFollower(t, name)
	next.do("read", "first")
	dying.do("stall", "stalls")
	next.do("read", "first")
	dying.Signal(syscall.SIGKILL)
	next.do("replace second", "first")
	next.do("read", "second")
	next.Signal(syscall.SIGKILL)
	next.Wait()
	dying.Wait()
	startFollower(t, name).do("read", "first")
}

// holdIndex shares an index by name, with a type that is like index, but declared elsewhere.
func holdIndex(args []string) error {
	type index struct {
		Label  string
		Built  time.Time
		Words  []string
		ByWord win.Map[string, int]
		Text   []byte
	}
	_, err := win.ShareNamed(context.Background(), args[0], func(ctx context.Context, a *win.Arena) (*index, error) {
		x, err := buildIndex("theirs")(ctx, a)
		return (*index)(x), err
	})
	fmt.Println("holding")
	awaitLine()
	return err
}

func TestANamedValueIsSharedWithAnotherProgramOfTheSameTypes(t *testing.T) {
	name := rand.Text()
	harness.Start(t, harness.Program("hold-index", name)).AwaitOutput("holding", 1)
	// The second time, the address is one that this process has closed.
	for range 2 {
		shared, err := win.ShareNamed(t.Context(), name, buildIndex("ours"))
		harness.Check(t, err)
		if _, private := ownImage(); shared.Value().describe() != "theirs" || private != 0 {
			t.Errorf("got %s, with %d private bytes", shared.Value().describe(), private)
		}
		harness.Check(t, shared.Close())
	}
	type index struct{ Label string }
	_, err := win.ShareNamed(t.Context(), name, func(context.Context, *win.Arena) (*index, error) { return nil, nil })
	wantError(t, err, `type "*windows.index" has other fields`)
}

// reportGarbage prints how much of its heap a builder has not given back.
func reportGarbage([]string) error {
	_, err := win.ShareNamed(context.Background(), rand.Text(), func(context.Context, *win.Arena) ([]byte, error) {
		return slices.Repeat([]byte{1}, 64*size.MiB), nil
	})
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	fmt.Print(stats.HeapSys - stats.HeapReleased)
	return err
}

func TestTheBuildersCopyGoesBackToTheSystem(t *testing.T) {
	t.Parallel()
	if kept, err := strconv.Atoi(harness.Succeed(t, harness.Program("report-garbage")).Stdout); err != nil || kept > 16*size.MiB {
		t.Errorf("it keeps %d bytes: %v", kept, err)
	}
}

func TestAFollowerThatIsOutOfDescriptorsKeepsTheName(t *testing.T) {
	name := rand.Text()
	live, err := win.Follow(t.Context(), name, buildIndex("ours"))
	harness.Check(t, err)
	defer live.Close()
	gated := append([]string{"sh", "-c", `read -r _; exec "$@"`, "sh"}, harness.Program("follow-index", name)...)
	late := &follower{Process: harness.Start(t, gated), t: t}
	withSpareDescriptors(t, 0, func() {
		proceed(t, late.Process)
		time.Sleep(500 * time.Millisecond) // the shortage must outlast the time after which a table's server gives up
	})
	late.do("read", "ours")
}
