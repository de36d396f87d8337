package accounting

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/jobenv"
)

func TestCgroupsThatAreJobs(t *testing.T) {
	const sluid = "s5K1KKYAYG5D00"
	id := strings.Repeat("0123456789abcdef", 4)
	// A "|" marks where the path of the job's cgroup ends.
	for text, job := range map[string]string{
		"4:memory:/slurm/uid_1/job_7|/step_0/task_1\n0::/system.slice/slurmd.service":      "slurm:7",
		"0::/\n4:cpu,memory:/slurm_n1/uid_1/job_7|":                                        "slurm:7",
		"4:memory:/system.slice/slurmd.service\n5:freezer:/slurm/uid_1/job_7/step_0":       "slurm:7",
		"0::/system.slice/slurmstepd.scope/job_7|/step_0/user/task_0":                      "slurm:7",
		"0::/system.slice/n1_slurmstepd.scope/job_7|/step_batch/slurm":                     "slurm:7",
		"0::/system.slice/slurmstepd.scope/" + sluid + "|/step_0":                          "slurm:" + sluid,
		"0::/docker/" + id + "/system.slice/slurmstepd.scope/job_7|/step_0":                "slurm:7",
		"0::/system.slice/slurmstepd.scope/system":                                         "",
		"4:memory:/slurm/system":                                                           "",
		"0::/home/job_7":                                                                   "",
		"0::/system.slice/docker-" + id + ".scope|/system.slice/nginx.service":             "container:0123456789ab",
		"4:memory:/kubepods/burstable/pod1/" + id + "|":                                    "container:0123456789ab",
		"0::/lxc.payload.web|/init.scope":                                                  "container:web",
		"0::/system.slice/system-postgresql.slice/postgresql@15-main.service|":             "unit:postgresql@15-main.service",
		"0::/user.slice/user-1.slice/user@1.service/app.slice/run-r1.scope|":               "unit:1/run-r1.scope",
		"0::/user.slice/user-2.slice/user@2.service/session.slice/dbus.service|":           "unit:2/dbus.service",
		"0::/user.slice/user-2.slice/user@2.service/user@1.service/dbus.service|":          "unit:2/dbus.service",
		"0::/user.slice/user-2.slice/user@2.service/a.scope/lxc.payload.web|":              "container:2/web",
		"0::/user.slice/user-1.slice/user@1.service/app.slice/vte-spawn-1a2b.scope":        "",
		"0::/user.slice/user-1.slice/session-3.scope":                                      "",
		"0::/system.slice/ssh.service":                                                     "",
		"4:memory:/\n1:name=systemd:/system.slice/db.service\n0::/system.slice/db.service": "unit:db.service",
	} {
		jobCgroup := ""
		if before, _, ok := strings.Cut(text, "|"); ok {
			jobCgroup = before[strings.LastIndex(before, ":")+1:]
		}
		got := newPlacement(cgroup.ParseMembership(strings.Replace(text, "|", "", 1) + "\n"))
		if got.job != job || got.jobCgroup != jobCgroup {
			t.Errorf("%q gives %+v, want %q in %q", text, *got, job, jobCgroup)
		}
	}
}

// cgroupFiles writes a cgroup's files, given as names and texts in turn.
func (f fakeProc) cgroupFiles(dir string, namesAndTexts ...string) {
	for pair := range slices.Chunk(namesAndTexts, 2) {
		f.write(filepath.Join("cgroups", dir, pair[0]), pair[1]+"\n")
	}
}

func (f fakeProc) collect(scope Scope) (*Report, error) {
	f.write("cgroups/cgroup.controllers", "")
	collector := Collector{ProcRoot: f.root, CgroupRoot: filepath.Join(f.root, "cgroups")}
	sample, err := collector.Collect(scope)
	if err != nil {
		return nil, err
	}
	return Derive(sample), nil
}

func (f fakeProc) onlyJob(scope Scope) Job {
	f.t.Helper()
	report, err := f.collect(scope)
	if err != nil || len(report.Jobs) != 1 {
		f.t.Fatalf("got %+v, %v, want one job", report, err)
	}
	return report.Jobs[0]
}

func mebibytes(n int64) string { return fmt.Sprint(n * mib) }

// slurmNode has job 7 of user 1234 in a cgroup of v2: a slurmstepd that cannot be read, a script, and a launched rank.
func slurmNode(t *testing.T, jobDir string) fakeProc {
	job := "/system.slice/slurmstepd.scope/" + jobDir
	f := newFakeProc(t,
		fakeProcess{pid: 10, name: "slurmstepd", status: "VmRSS:\t900 kB\nRssAnon:\t40 kB\n"},
		fakeProcess{pid: 11, parent: 10, status: "Uid:\t1234\t1234\n", smaps: heap(100)},
		fakeProcess{pid: 12, parent: 11, status: "Uid:\t1234\t1234\n", smaps: heap(100)})
	f.remove("10/smaps")
	f.write("10/cmdline", "slurmstepd: [7.batch stepmgr]\x00\x00")
	f.write("10/cgroup", "0::"+job+"/step_batch/slurm\n")
	f.write("11/cmdline", "bash\x00job.sh\x00")
	f.write("12/environ", "SLURM_JOB_ID=8\x00"+jobenv.Job+"=a\x00")
	for _, pid := range []string{"11", "12"} {
		f.write(pid+"/cgroup", "0::"+job+"/step_batch/user/task_0\n")
	}
	f.cgroupFiles("system.slice", "memory.max", mebibytes(2000))
	f.cgroupFiles(job, "memory.max", mebibytes(3000), "memory.current", mebibytes(1000), "memory.events", "oom 3\noom_kill 2",
		"memory.stat", "anon "+mebibytes(100)+"\nfile "+mebibytes(900)+"\nshmem "+mebibytes(300))
	return f
}

func wantCharge(t *testing.T, c *Cgroup, limitedBy string) {
	t.Helper()
	if c == nil || c.LimitedBy != limitedBy || c.Swap != nil {
		t.Fatalf("got %+v, want a limit from %s and unknown swap", c, limitedBy)
	}
	wantFigure(t, "charged", c.Charged, 1000*mib)
	wantFigure(t, "reclaimable", c.Reclaimable, 600*mib)
	wantFigure(t, "unreclaimable", c.Unreclaimable, 400*mib)
	wantFigure(t, "limit", c.Limit, 2000*mib)
	wantFigure(t, "OOM kills", c.OOMKills, 2)
}

func TestSlurmJobIsOneCompleteJobOfItsUser(t *testing.T) {
	for _, dir := range []string{"job_7", "s5K1KKYAYG5D00"} {
		for _, scope := range []Scope{Node(), ByID("7"), ByID("slurm:7").Alone(), Node().OfUser(1234)} {
			job := slurmNode(t, dir).onlyJob(scope)
			if job.ID != "slurm:7" || job.Kind != SlurmJob || job.UID != 1234 || job.Command != "bash job.sh" ||
				!job.Complete || len(job.Processes) != 3 {
				t.Errorf("%s, %+v: got %+v", dir, scope, job)
			}
			wantFigure(t, "need", job.Need, 400*mib)
			wantFigure(t, "attributed", job.Attributed, 400*mib)
			wantFigure(t, "slurmstepd's private memory", job.Processes[0].Private, 40*kib)
			if unheld := job.Breakdown.OtherShared + job.Breakdown.TmpfsFiles; unheld != 300*mib {
				t.Errorf("got %+v, want the cgroup's shared memory", job.Breakdown)
			}
			wantCharge(t, job.Cgroup, "/system.slice/memory.max")
			if job.Cgroup.Peak != nil {
				t.Error("a kernel without memory.peak has a peak")
			}
		}
	}
}

func TestSLUIDWithSlurmstepdHidden(t *testing.T) {
	f := slurmNode(t, "s5K1KKYAYG5D00")
	f.remove("10")
	if job := f.onlyJob(Node()); job.ID != "slurm:8" {
		t.Errorf("got %s, want the number in the environment", job.ID)
	}
}

func TestOtherUsersSlurmJobHasOnlyItsCgroup(t *testing.T) {
	f := slurmNode(t, "job_7")
	f.remove("11/smaps")
	f.remove("12/smaps")
	job := f.onlyJob(Node())
	wantCharge(t, job.Cgroup, "/system.slice/memory.max")
	if job.Need != nil || job.Complete {
		t.Errorf("got %+v", job)
	}
}

func TestChargeOnV1(t *testing.T) {
	f := newFakeProc(t, siblings(1, heap(4))...)
	f.write("10/cgroup", "4:memory:/slurm/uid_1/job_7/step_0\n0::/\n")
	const unlimited = "9223372036854771712"
	f.cgroupFiles("memory", "memory.limit_in_bytes", unlimited)
	f.cgroupFiles("memory/slurm", "memory.limit_in_bytes", mebibytes(2000))
	f.cgroupFiles("memory/slurm/uid_1/job_7", "memory.limit_in_bytes", unlimited, "memory.failcnt", "0",
		"memory.usage_in_bytes", mebibytes(1000), "memory.max_usage_in_bytes", mebibytes(1100), "memory.oom_control", "oom_kill 0",
		"memory.stat", "total_cache "+mebibytes(900)+"\ntotal_active_file "+mebibytes(200)+"\ntotal_inactive_file "+mebibytes(400))
	f.cgroupFiles("memory/slurm/uid_1/job_7/step_0", "memory.oom_control", "oom_kill 2")
	job := f.onlyJob(Node())
	wantCharge(t, job.Cgroup, "/slurm/memory.limit_in_bytes")
	wantFigure(t, "peak", job.Cgroup.Peak, 1100*mib)
}

func TestCgroupsOnlyOpensNoMappings(t *testing.T) {
	f := slurmNode(t, "job_7")
	f.write("11/smaps_rollup", "")
	watcher, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(watcher)
	for _, name := range []string{"maps", "smaps", "smaps_rollup"} {
		if _, err := unix.InotifyAddWatch(watcher, filepath.Join(f.root, "11", name), unix.IN_OPEN); err != nil {
			t.Fatal(err)
		}
	}
	opened := func() bool {
		n, _ := unix.Read(watcher, make([]byte, 4*kib))
		return n > 0
	}
	job := f.onlyJob(Node().CgroupsOnly())
	wantCharge(t, job.Cgroup, "/system.slice/memory.max")
	if opened() || job.Total != nil || job.RSSSum != nil {
		t.Errorf("mappings were read: %+v", job)
	}
	f.onlyJob(Node())
	if !opened() {
		t.Error("the watch missed a full scan")
	}
}

func TestCgroupScope(t *testing.T) {
	f := slurmNode(t, "job_7")
	const user = "/system.slice/slurmstepd.scope/job_7/step_batch/user"
	f.cgroupFiles(user, "memory.max", "max")
	for _, scope := range []Scope{InCgroup(user + "/"), InCgroup(filepath.Join(f.root, "cgroups", user)), ByID("cgroup:" + user)} {
		if job := f.onlyJob(scope); job.ID != "cgroup:"+user || len(job.Processes) != 2 || job.Cgroup.Charged != nil {
			t.Errorf("%+v: got %+v", scope, job)
		}
	}
	f.cgroupFiles("empty", "memory.current", "4096", "memory.stat", "shmem 4096")
	wantFigure(t, "the charge of an empty cgroup", f.onlyJob(InCgroup("/empty")).Cgroup.Charged, 4096)
}

func TestScopeThatNamesNothingIsAnError(t *testing.T) {
	f := slurmNode(t, "job_7")
	for scope, want := range map[Scope]error{
		ByID("8"): ErrNoJob, ByID(""): ErrNoJob, ByID("7").OfUser(99): ErrNoJob, ByID("launch:a"): ErrNoJob,
		InCgroup("/absent"): ErrNoCgroup, InCgroup(""): ErrNoCgroup, InCgroup("../11"): ErrNoCgroup,
		InCgroup("/system.slice/memory.max"): ErrNoCgroup,
	} {
		if _, err := f.collect(scope); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", scope, err, want)
		}
	}
	if _, err := CgroupOf(os.Getpid() + 1<<23); !errors.Is(err, ErrNoProcess) {
		t.Errorf("the cgroup of no process: %v", err)
	}
}

func TestOtherCgroups(t *testing.T) {
	f := newFakeProc(t, fakeProcess{pid: 10}, fakeProcess{pid: 11}, fakeProcess{pid: 12}, fakeProcess{pid: 13}, fakeProcess{pid: 14})
	for pid, dir := range map[int]string{10: "pbs.service/1", 11: "pbs.service/1", 12: "single", 13: "shared", 14: "shared"} {
		f.write(fmt.Sprint(pid, "/cgroup"), "0::/"+dir+"\n")
		f.cgroupFiles(dir, "memory.max", "max")
	}
	f.cgroupFiles("pbs.service/1", "memory.max", "4096")
	report, err := f.collect(Node())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, job := range report.Jobs {
		got = append(got, fmt.Sprint(job.ID, " ", job.Cgroup != nil))
	}
	if want := []string{"cgroup:/pbs.service/1 true", "pid:12 true", "pid:13 false", "pid:14 false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSlurmJobsIgnoresACgroupThatRootDidNotMake(t *testing.T) {
	f := newFakeProc(t, fakeProcess{pid: 10}, fakeProcess{pid: 11}, fakeProcess{pid: 12})
	f.write("10/cgroup", "5:freezer:/slurm/uid_1/job_7\n")
	f.write("11/cgroup", "5:freezer:/user/slurm/uid_1/job_8\n")
	f.write("12/cgroup", "0::/user/slurmstepd.scope/job_9\n")
	f.cgroupFiles("user/slurmstepd.scope/job_9", "memory.max", "max")
	// If the test does not run as root, this fails, but the directory is then a user's already.
	_ = os.Chown(filepath.Join(f.root, "cgroups/user/slurmstepd.scope"), 1, 1)
	if job := f.onlyJob(SlurmJobs()); job.ID != "slurm:7" {
		t.Errorf("got %s", job.ID)
	}
}

func TestGrowthInASharedCgroupIsNeededButNotAttributed(t *testing.T) {
	// Process 10 supervises 11. Process 5 belongs to another job.
	f := newFakeProc(t, fakeProcess{pid: 5}, fakeProcess{pid: 10}, fakeProcess{pid: 11, parent: 10, smaps: heap(1024)})
	for _, pid := range []string{"5", "10", "11"} {
		f.write(pid+"/cgroup", "0::/login\n")
	}
	collector := Collector{ProcRoot: f.root, CgroupRoot: filepath.Join(f.root, "cgroups")}
	var job Job
	for _, shmem := range []int64{100, 148} {
		f.cgroupFiles("login", "memory.current", mebibytes(shmem), "memory.stat", "shmem "+mebibytes(shmem))
		job = Derive(must(collector.Collect(Descendants(10).WithGrowth()))).Jobs[0]
	}
	wantFigure(t, "need", job.Need, 49*mib)
	wantFigure(t, "attributed", job.Attributed, mib)
	if job.Exact || job.Cgroup != nil {
		t.Errorf("got %+v", job)
	}
}
