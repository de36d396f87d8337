package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/size"
)

// kernel holds what /proc and /sys show of a node.
type kernel struct {
	root    string
	mounts  []*procfs.MountInfo
	memory  procfs.Meminfo
	cgroups cgroup.Version // 0 without a memory controller
}

func readKernel(root string) (*kernel, error) {
	k := &kernel{root: root}
	proc, err := procfs.NewFS(filepath.Join(root, "proc"))
	if err != nil {
		return nil, err
	}
	k.mounts, err = proc.GetMounts()
	if err != nil {
		return nil, err
	}
	k.memory, _ = proc.Meminfo() // hidden by subset=pid, and then all nil
	hierarchy := cgroup.Hierarchy{ProcRoot: filepath.Join(root, "proc"), MountPrefix: root}
	k.cgroups, _ = hierarchy.Version() // 0 if none is mounted
	if top, err := hierarchy.Group("/"); err == nil && k.cgroups == cgroup.V2 {
		controllers, _ := os.ReadFile(filepath.Join(top.Dir, "cgroup.controllers"))
		if !slices.Contains(strings.Fields(string(controllers)), "memory") {
			k.cgroups = 0
		}
	}
	return k, nil
}

// read returns a file's text, which is empty if this kernel lacks it.
func (k *kernel) read(path string) string {
	text, _ := os.ReadFile(filepath.Join(k.root, path))
	return strings.TrimSpace(string(text))
}

// mountAt returns the topmost mount at a path, or an empty one.
func (k *kernel) mountAt(path string) *procfs.MountInfo {
	for _, m := range slices.Backward(k.mounts) {
		if m.MountPoint == path {
			return m
		}
	}
	return &procfs.MountInfo{}
}

func (k *kernel) release() version { return parseVersion(k.read("proc/sys/kernel/osrelease")) }

func (k *kernel) findings() []Finding {
	findings := []Finding{k.controller(), k.hugePages()}
	if pages, each := k.memory.HugePagesTotal, k.memory.HugepagesizeBytes; pages != nil && each != nil && *pages > 0 {
		findings = append(findings, k.hugetlb(*pages**each))
	}
	return append(findings, k.yama(), k.devShm(), k.hidepid())
}

func (k *kernel) controller() Finding {
	f := Finding{Topic: "cgroups", Level: OK}
	if k.cgroups == 0 {
		f.Level, f.Text = Problem, "No memory controller is visible, so the kernel sets no limit from here and shmtop limit cannot work. "+
			"shmtop guard needs none."
		f.Fix = []string{"boot without cgroup_disable=memory, and mount /sys/fs/cgroup"}
		return f
	}
	f.Text = fmt.Sprintf("Version %d. A limit counts a shared page once, in the cgroup that first touched it.", k.cgroups)
	if k.cgroups == cgroup.V2 && !k.release().atLeast(5, 19) {
		f.Level = Note
		f.Text += " Linux before 5.19 usually lacks memory.peak, so shmtop run can miss a short spike."
	}
	return f
}

func (k *kernel) hugePages() Finding {
	const file = "sys/kernel/mm/transparent_hugepage/shmem_enabled"
	_, mode, _ := strings.Cut(k.read(file), "[")
	mode, _, _ = strings.Cut(mode, "]")
	f := Finding{Topic: "huge pages", Level: OK}
	switch {
	case mode == "":
		f.Level, f.Text = Note, "This kernel has no transparent huge pages for shared memory."
	case mode == "deny", mode == "never" && !k.release().atLeast(6, 1):
		f.Level, f.Fix = Note, []string{"echo advise >/" + file}
		f.Text = "With shmem_enabled=" + mode + " on this kernel, shared memory gets no huge pages: random reads are slower, and page tables larger."
	case mode == "never":
		f.Text = "shmem_enabled is never, but onecopy's large windows get huge pages through MADV_COLLAPSE."
	default:
		f.Text = "shmem_enabled is " + mode + ", so large windows can get huge pages."
	}
	return f
}

func (k *kernel) hugetlb(pool uint64) Finding {
	if _, charged := k.mountAt("/sys/fs/cgroup").SuperOptions["memory_hugetlb_accounting"]; charged {
		return Finding{Topic: "hugetlb", Level: OK, Text: "The pool of " + size.Format(pool) + " is charged to the cgroups that use it."}
	}
	return Finding{Topic: "hugetlb", Level: Note, Text: "The pool of " + size.Format(pool) +
		" is in no RSS, PSS or memory cgroup, so no limit of Slurm's covers it. shmtop counts it."}
}

func (k *kernel) yama() Finding {
	f := Finding{Topic: "Yama", Level: Note, Fix: []string{"sysctl kernel.yama.ptrace_scope=1"}}
	const copiedTwice = " forbids single-copy transfers between ranks (process_vm_readv), so large messages are copied twice, unless they are sent from comm.Alloc, a window or a table."
	switch scope := k.read("proc/sys/kernel/yama/ptrace_scope"); scope {
	case "", "0":
		f.Level, f.Fix, f.Text = OK, nil, "Yama does not restrict single-copy transfers between ranks (process_vm_readv)."
	case "1":
		f.Level, f.Fix = OK, nil
		f.Text = "With ptrace_scope=1, single-copy transfers between ranks (process_vm_readv) work only in programs that call PR_SET_PTRACER."
	case "2":
		f.Text = "ptrace_scope=2" + copiedTwice
	default:
		f.Text = "ptrace_scope=" + scope + copiedTwice
		f.Fix = []string{"set kernel.yama.ptrace_scope=1 in /etc/sysctl.d, and reboot"}
	}
	return f
}

func (k *kernel) devShm() Finding {
	const users = "MPI libraries and win.ShmOpen keep their windows there; other windows of onecopy do not."
	f := Finding{Topic: "/dev/shm", Level: Note}
	var stat unix.Statfs_t
	if k.mountAt("/dev/shm").FSType != "tmpfs" || unix.Statfs(filepath.Join(k.root, "dev/shm"), &stat) != nil {
		f.Text, f.Fix = "It is not a tmpfs of its own. "+users, []string{"mount -t tmpfs tmpfs /dev/shm"}
		return f
	}
	total, free := stat.Blocks*uint64(stat.Bsize), stat.Bavail*uint64(stat.Bsize)
	f.Text = fmt.Sprintf("%s of %s is free.", size.Format(free), size.Format(total))
	switch ram := k.memory.MemTotalBytes; {
	case total == 0:
		f.Level, f.Text = OK, "It has no limit of its own."
	case ram != nil && total < *ram/4:
		f.Text += fmt.Sprintf(" That is little for %s of RAM. %s", size.Format(*ram), users)
		f.Fix = []string{"mount -o remount,size=50% /dev/shm (in Docker: --shm-size)"}
	case free < total/10:
		f.Text += " A program that fills it gets SIGBUS. shmtop segments lists what is there."
	default:
		f.Level = OK
	}
	return f
}

func (k *kernel) hidepid() Finding {
	mode := k.mountAt("/proc").SuperOptions["hidepid"]
	if mode == "" || mode == "0" || mode == "off" {
		return Finding{Topic: "hidepid", Level: OK, Text: "Users see every job, and can measure their own. Root measures them all."}
	}
	return Finding{Topic: "hidepid", Level: Note, Text: "With hidepid=" + mode + ", users see only their own jobs, " +
		"and cannot tell whether another user's job holds a segment too. Run shmtop as root for the whole node."}
}
