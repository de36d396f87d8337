package accounting

import (
	"fmt"
	"maps"
	"strings"
	"testing"
)

// owners returns the uid and the number of processes of each job, by ID.
func (f fakeProc) owners(scope Scope) map[string][2]int {
	f.t.Helper()
	report, err := f.collect(scope)
	if err != nil {
		f.t.Fatal(err)
	}
	jobs := map[string][2]int{}
	for _, job := range report.Jobs {
		jobs[job.ID] = [2]int{job.UID, len(job.Processes)}
	}
	return jobs
}

func ofUID(uid int) string { return fmt.Sprintf("Uid:\t%d\t%d\n", uid, uid) }

// schedulerNode has daemon 10 in a cgroup, with the jobs of users 1 and 2 under pids 20 and 30. Each has a helper,
// a wrapper of root's, a shell, and a program in a process group of its own.
func schedulerNode(t *testing.T, daemon, helper, cgroupPath string) fakeProc {
	processes := []fakeProcess{{pid: 10, name: daemon}}
	for uid, pid := range map[int]int{1: 20, 2: 30} {
		processes = append(processes,
			fakeProcess{pid: pid, parent: 10, name: helper},
			fakeProcess{pid: pid + 1, parent: pid, name: "runuser"},
			fakeProcess{pid: pid + 2, parent: pid + 1, name: "bash", status: ofUID(uid)},
			fakeProcess{pid: pid + 3, parent: pid + 2, status: ofUID(uid)})
	}
	f := newFakeProc(t, processes...)
	for _, p := range processes {
		f.write(fmt.Sprint(p.pid, "/cgroup"), "0::"+cgroupPath+"\n")
	}
	f.cgroupFiles("limited", "memory.max", mebibytes(100))
	return f
}

func TestJobsUnderAnotherSchedulersDaemon(t *testing.T) {
	want := map[string][2]int{"pid:10": {0, 1}, "pid:20": {1, 4}, "pid:30": {2, 4}}
	for daemon, helper := range map[string]string{
		"pbs_mom": "pbs_mom", "sge_execd": "sge_shepherd", "sbatchd": "sbatchd", "res": "res", "condor_startd": "condor_starter",
	} {
		for _, cgroupPath := range []string{"/", "/system.slice/pbs.service", "/system.slice/rc-local.service", "/limited"} {
			f := schedulerNode(t, daemon, helper, cgroupPath)
			if helper != daemon {
				f.write("20/status", "VmSize:\t4 kB\n"+ofUID(99)) // the scheduler's own account
			}
			f.write("30/stat", "30 ("+helper+") S 10 10 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 30 4096 1"+strings.Repeat(" 0", 28)) // in the daemon's group
			if got := f.owners(Node()); !maps.Equal(got, want) {
				t.Errorf("%s in %s: got %v, want %v", daemon, cgroupPath, got, want)
			}
			if got := f.owners(Node().OfUser(2)); len(got) != 1 || got["pid:30"] != want["pid:30"] {
				t.Errorf("%s in %s: user 2 has %v", daemon, cgroupPath, got)
			}
		}
	}
}

func TestAnotherSchedulersCgroupsNeedNoLimit(t *testing.T) {
	for _, layout := range []string{
		"/pbs_jobs.service/jobid/%d.server", "/pbspro.slice/pbspro-%d.server.slice", "/torque/%d[4].server", "/UGE/%d.1",
		"/lsf/cluster/job.%d.4711.1700000000", "/system.slice/condor.service/condor_var_lib_condor_execute_slot1_%d@node",
	} {
		f := schedulerNode(t, "sbatchd", "sbatchd", "/system.slice/batch.service")
		want := map[string][2]int{"pid:10": {0, 1}}
		for uid, first := range map[int]int{1: 20, 2: 30} {
			cgroupPath := fmt.Sprintf(layout, first)
			want["cgroup:"+cgroupPath] = [2]int{uid, 4}
			for pid := first; pid < first+4; pid++ {
				f.write(fmt.Sprint(pid, "/cgroup"), "0::"+cgroupPath+"/task\n")
			}
		}
		if got := f.owners(Node()); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestAUsersProgramWithADaemonsNameLeavesItsUnitWhole(t *testing.T) {
	f := schedulerNode(t, "pbs_mom", "worker", "/system.slice/web.service")
	f.write("10/status", "VmSize:\t4 kB\n"+ofUID(5))
	if got := f.owners(Node()); len(got) != 1 || got["unit:web.service"] != [2]int{5, 9} {
		t.Errorf("got %v", got)
	}
}
