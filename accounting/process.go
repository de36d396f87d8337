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

// process is a ProcessSample that is being read, with the state that only the scan needs. A scan takes each process
// through readIdentity, describe, measure and recheck, in that order.
type process struct {
	ProcessSample
	// thread names the directory to read. It is the pid, or the id of a live thread if the main thread has exited.
	thread int
	gone   bool
	stat   procfile.Stat
	before procfile.Status // as read before any process was measured
	place  *placement
	// missingFromSmaps is the anonymous memory that the process's status showed and its mappings did not.
	missingFromSmaps int64
	// slurmJobID is from the environment, which the process can alter.
	slurmJobID string
}

func newProcess(pid int) *process {
	return &process{ProcessSample: ProcessSample{PID: pid}, thread: pid, place: &placement{}}
}

// readIdentity reads /proc/PID/stat, which has the process's name, start time and parent.
func (r *reader) readIdentity(p *process) {
	found, ok := r.readStat(p)
	p.stat = found
	p.gone = !ok
	p.Parent, p.ProcessGroup, p.Started, p.Name = found.Parent, found.Group, found.Started, found.Name
	if found.Virtual != 0 || found.Threads <= 1 {
		return
	}
	// The main thread has exited, which leaves the files under /proc/PID empty. Those of a live thread still work.
	threads, _ := r.numberedEntries(r.path(p, "task")) // none if the rest have exited too
	for _, thread := range threads {
		if live, _ := r.readStat(newProcess(thread)); live.Virtual != 0 {
			p.thread, p.stat = thread, live
			return
		}
	}
}

// describe reads what is needed to name a process and to find its job, and its status before measuring.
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
	r.readPlacement(p)

	var err error
	p.before, err = r.readStatus(p)
	p.UID = p.before.UID
	p.noteFailure(err)
}

// measure reads what a process maps and what it holds open.
func (r *reader) measure(p *process) {
	// A child of vfork runs in its parent's address space. If the parent is measured, that covers both.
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

// shareAddressSpace reports whether a child runs in its parent's address space, as it does after vfork.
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
	// Containers often forbid kcmp, so compare the two status files instead. A child of fork starts without its
	// parent's file pages, so its figures differ.
	a, b := &child.before, &parent.before
	return a.Virtual == b.Virtual && a.Files == b.Files && a.Anonymous == b.Anonymous && a.PageTables == b.PageTables
}

// readMappings measures a process from the cheapest file that has enough detail. Reading maps walks no page tables, but
// gives no figures. smaps_rollup has one entry for the whole process, and smaps has one for each mapping.
func (r *reader) readMappings(p *process) error {
	if p.Bystander {
		return r.readEachMapping(p, "maps")
	}
	if p.before.Shmem == 0 && p.before.Hugetlb == 0 && !r.noRollup.Load() {
		// A mapped segment that the process has not touched yet shows in maps, but not in status or smaps_rollup.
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

// readEachMapping adds every mapping to p. name is "maps" or "smaps".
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

// readRollup measures a process that maps no segment from smaps_rollup. It reports false if smaps must be read instead.
func (r *reader) readRollup(p *process) bool {
	var sum mapping
	if err := r.scanFile(p, "smaps_rollup", func(m *mapping) { sum = *m }); err != nil || sum.length == 0 {
		return false
	}
	if !sum.hasPssAnon || !sum.hasPssDirty {
		r.noRollup.Store(true)
		return false
	}
	// The sums are not enough in three cases. The process may have mapped a segment since maps was read. Clean
	// anonymous pages would hide as many dirty file pages. And the sums do not say which kind of page is locked.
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

// recheck reads a process's status again, after every process has been measured. It marks a process that has exited as
// gone. Such a process must be left out, because the processes that were read after it have inherited its share of
// their pages, and because the files that were read may have belonged to a new process with its pid.
func (r *reader) recheck(p *process) {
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
		p.missingFromSmaps = unlisted
	}
	if p.SlurmDaemon && p.Unreadable != "" {
		p.anonymous = after.Anonymous
		p.Own = Breakdown{Private: after.Anonymous, Swap: after.Swap, PageTables: after.PageTables}
	}
	p.Released = max(0, p.before.Anonymous-after.Anonymous)
	p.SharedDrift = distance(after.Shmem+after.Hugetlb, p.before.Shmem+p.before.Hugetlb)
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
