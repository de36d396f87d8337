package accounting

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/jobenv"
	"github.com/onecopy-hpc/onecopy/internal/procfile"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/shm"
)

const (
	kcmpAddressSpace = 1 // KCMP_VM
	maxCommand       = 4 * size.KiB
)

// process is a ProcessSample in the making.
type process struct {
	ProcessSample
	// thread is the pid, or that of a live thread if the first has exited.
	thread int
	gone   bool
	stat   procfile.Stat
	before procfile.Status
	place  *placement
	// unlisted is the anonymous memory that its status showed and its mappings did not.
	unlisted int64
	// slurmJobID is from the environment, which the process can alter.
	slurmJobID string
}

func newProcess(pid int) *process {
	return &process{ProcessSample: ProcessSample{PID: pid}, thread: pid, place: &placement{}}
}

// find reads a process's place in the tree.
func (r *reader) find(p *process) {
	found, ok := r.readStat(p)
	p.stat, p.gone = found, !ok
	p.Parent, p.ProcessGroup, p.Started, p.Name = found.Parent, found.Group, found.Started, found.Name
	if found.Virtual != 0 || found.Threads <= 1 {
		return
	}
	// Its first thread has exited, which leaves the process's own files empty.
	threads, _ := r.numberedEntries(r.path(p, "task")) // none if the rest have exited too
	for _, thread := range threads {
		if live, _ := r.readStat(newProcess(thread)); live.Virtual != 0 {
			p.thread, p.stat = thread, live
			return
		}
	}
}

// describe reads what names and groups a process, and takes the look that comes before any is measured.
func (r *reader) describe(p *process) {
	environment, _ := r.readFile(p, "environ", maxEnvironment) // not shown to other users
	for variable := range bytes.SplitSeq(environment, []byte{0}) {
		if id, ok := bytes.CutPrefix(variable, []byte(jobenv.Job+"=")); ok {
			p.LaunchID = string(id)
		} else if id, ok := bytes.CutPrefix(variable, []byte("SLURM_JOB_ID=")); ok {
			p.slurmJobID = string(id)
		}
	}
	arguments, _ := r.readFile(p, "cmdline", maxCommand)
	p.Command = cmp.Or(string(bytes.ReplaceAll(bytes.TrimRight(arguments, "\x00"), []byte{0}, []byte(" "))), p.Name)
	r.locate(p)

	var err error
	p.before, err = r.readStatus(p)
	p.UID = p.before.UID
	p.noteFailure(err)
}

// measure reads what a process maps and what it holds open.
func (r *reader) measure(p *process) {
	// The parent's own reading stands for both, if it has one.
	parent := r.byPID[p.Parent]
	if parent != nil && !parent.Bystander && parent.before.Virtual != 0 && r.shareAddressSpace(p, parent) {
		p.BorrowsFrom, p.anonymous = parent.PID, p.before.Anonymous
	} else {
		p.noteFailure(r.readMappings(p))
	}
	if p.Unreadable == "" {
		p.noteFailure(r.readDescriptors(p))
	}
}

func (s *scan) shareAddressSpace(child, parent *process) bool {
	if child.stat.StackBase == 0 || child.stat.StackBase != parent.stat.StackBase {
		return false
	}
	if s.ownPIDs {
		order, _, errno := unix.Syscall6(unix.SYS_KCMP,
			uintptr(child.thread), uintptr(parent.thread), kcmpAddressSpace, 0, 0, 0)
		if errno == 0 {
			return order == 0
		}
	}
	// Containers forbid kcmp. A forked child starts without its parent's file pages, so it differs in these.
	a, b := &child.before, &parent.before
	return a.Virtual == b.Virtual && a.Files == b.Files && a.Anonymous == b.Anonymous && a.PageTables == b.PageTables
}

// readMappings reads the cheapest files that tell all. The kernel walks no page tables for maps, and
// prints one entry for smaps_rollup where smaps has one for each mapping.
func (r *reader) readMappings(p *process) error {
	if p.Bystander {
		return r.readEachMapping(p, "maps")
	}
	if p.before.Shmem == 0 && p.before.Hugetlb == 0 && !r.noRollup.Load() {
		// A segment that the process has yet to touch shows only here.
		mapsSegment := false
		err := r.scanFile(p, "maps", func(m *mapping) {
			_, isSegment := r.identify(p, m.name, m.device, m.inode)
			mapsSegment = mapsSegment || isSegment
		})
		if err != nil {
			return err
		}
		if !mapsSegment && r.readRollup(p) {
			return nil
		}
	}
	return r.readEachMapping(p, "smaps")
}

func (r *reader) readEachMapping(p *process, name string) error {
	return r.scanFile(p, name, func(m *mapping) {
		id, isSegment := r.mappedSegment(p, m)
		if isSegment {
			p.Holdings = append(p.Holdings, m.holding(id))
		}
		p.PSS += m.pss
		p.anonymous += m.anonymous
		p.Own.add(m.own(isSegment))
	})
}

// readRollup measures a process that maps no segment, and reports whether the sums were enough for that.
func (r *reader) readRollup(p *process) bool {
	var sum mapping
	if err := r.scanFile(p, "smaps_rollup", func(m *mapping) { sum = *m }); err != nil || sum.length == 0 {
		return false
	}
	if !sum.hasPssAnon || !sum.hasPssDirty {
		r.noRollup.Store(true)
		return false
	}
	// It may have mapped a segment since. Clean anonymous pages would hide as many dirty ones of files,
	// and the sums do not say whose pages are locked.
	if sum.pssShmem+sum.sharedHugetlb+sum.privateHugetlb > 0 || sum.pssDirty < sum.pssAnon || sum.lazyFree+sum.locked > 0 {
		return false
	}
	p.PSS, p.Own, p.anonymous = sum.pss, sum.own(false), sum.anonymous
	return true
}

func (r *reader) scanFile(p *process, name string, visit func(*mapping)) error {
	file, err := procfile.Open(r.path(p, name))
	if err != nil {
		return err
	}
	defer file.Close()
	return scanMappings(file, r.buffer, visit)
}

// finish takes the look that comes after every process was measured. One that has gone must be left out: those
// read after it have inherited its share of their pages, and its files may have been those of its pid's next owner.
func (r *reader) finish(p *process) {
	if p.Bystander && len(p.Holdings) == 0 {
		return
	}
	after, err := r.readStatus(p)
	if now, _ := r.readStat(p); now.Virtual == 0 || now.Started != p.stat.Started {
		p.gone = true
		return
	}
	if err != nil {
		p.noteFailure(err)
		return
	}
	p.RSS, p.HighWater = new(after.RSS), new(after.HighWater)
	if p.BorrowsFrom == 0 {
		p.Own.PageTables = after.PageTables
	}
	unlisted := min(p.before.Anonymous, after.Anonymous) - p.anonymous
	if unlisted >= int64(shm.HugePageSize) && p.BorrowsFrom == 0 && p.Unreadable == "" && !p.Bystander {
		p.unlisted = unlisted
	}
	if p.SlurmDaemon && p.Unreadable != "" {
		p.anonymous = after.Anonymous
		p.Own = Breakdown{Private: after.Anonymous, Swap: after.Swap, PageTables: after.PageTables}
	}
	p.Released = max(0, p.before.Anonymous-after.Anonymous)
	drift := after.Shmem + after.Hugetlb - p.before.Shmem - p.before.Hugetlb
	p.SharedDrift = max(drift, -drift)
}

// noteFailure records the first reason for which a process could not be read.
func (p *process) noteFailure(err error) {
	if err == nil || p.Unreadable != "" {
		return
	}
	p.Unreadable = err.Error()
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		p.Unreadable = fmt.Sprintf("%s: %v", filepath.Base(failure.Path), failure.Err)
	}
}
