package slurm

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

const heterogeneous = "JOB_ID=7 HET_SIZE=2 JOB_ID_HET_GROUP_0=7 JOB_ID_HET_GROUP_1=8 " +
	"JOB_NODELIST_HET_GROUP_0=n1 JOB_NODELIST_HET_GROUP_1=n2 "

// setVariables replaces all of Slurm's variables. The names are given without the prefix SLURM_, and NODE stands for
// SLURMD_NODENAME.
func setVariables(t *testing.T, variables string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "SLURM") {
			t.Setenv(name, "")
		}
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut("SLURM_"+variable, "=")
		t.Setenv(strings.Replace(name, "SLURM_NODE", "SLURMD_NODENAME", 1), value)
	}
}

func TestPlace(t *testing.T) {
	task := "STEP_NUM_TASKS=4 PROCID=2 TASK_PID=" + strconv.Itoa(os.Getpid())
	ordinary := "JOB_ID=7 JOB_NODELIST=n[1-2] NODE=n1 " + task
	const script = "7 on n1 of n[1-2] 7/-1"
	for name, c := range map[string]struct {
		variables string
		actual    stepID
		want      string
	}{
		"task":                  {ordinary + " STEP_ID=0", stepID{"7", "0"}, script + ", task 2 of 4"},
		"task, no cgroup":       {ordinary + " STEP_ID=0", stepID{}, script + ", task 2 of 4"},
		"batch step":            {ordinary + " STEP_ID=-5", stepID{}, script},
		"interactive step":      {ordinary + " STEP_ID=-6", stepID{}, script},
		"interactive, unsigned": {ordinary + " STEP_ID=4294967290", stepID{}, script},
		"submitted from a step": {ordinary + " STEP_ID=0", stepID{"7", "batch"}, script},
		"salloc in a step":      {ordinary + " STEP_ID=0", stepID{"5", "0"}, "7 on  of n[1-2] 7/-1"},
		"components, salloc":    {heterogeneous, stepID{}, "7 on  of n1,n2 7/0 8/1"},
		"second component":      {heterogeneous + "NODE=n2", stepID{"8", "0"}, "8 on n2 of n1,n2 7/0 8/1"},
		"second, by its node":   {heterogeneous + "NODE=n2", stepID{"", "0"}, "8 on n2 of n1,n2 7/0 8/1"},
		"older names":           {strings.ReplaceAll(heterogeneous, "HET_GROUP", "PACK_GROUP"), stepID{}, "7 on  of n1,n2 7/0 8/1"},
		"inherited components":  {heterogeneous + "JOB_ID=9 JOB_NODELIST=n2 NODE=n2", stepID{"9", "batch"}, "9 on n2 of n2 9/-1"},
	} {
		setVariables(t, c.variables)
		p := placeIn(c.actual)
		got := fmt.Sprintf("%s on %s of %s", p.Job, p.Node, p.Nodes)
		for _, component := range p.Components {
			got += fmt.Sprintf(" %s/%d", component.Job, component.HetGroup)
		}
		if p.IsTask || p.Step != "" {
			got += fmt.Sprintf(", task %d of %d", p.Task, p.Tasks)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestStepOf(t *testing.T) {
	const scope = "0::/system.slice/slurmstepd.scope/"
	for _, c := range []struct {
		cgroup, parent string
		want           stepID
	}{
		{scope + "job_7/step_batch/user/task_0", "init", stepID{"7", "batch"}},
		{scope + "job_7/step_3+1/user/task_0", "init", stepID{"7", "3"}},
		{"4:memory:/slurm_n1/uid_5/job_7/step_2/task_0", "init", stepID{"7", "2"}},
		{scope + "sEKNKTV3WPV500/step_batch/user/task_0", "init", stepID{"", "batch"}},
		{scope + "sEKNKTV3WPV500/step_2/user/task_0", "slurmstepd: [7.2 stepmgr]", stepID{"7", "2"}},
		{"0::/", "slurmstepd: [7.batch]\x00\x00", stepID{"7", "batch"}},
		{"0::/", "init", stepID{}},
	} {
		root := t.TempDir()
		for name, text := range map[string]string{
			"9/cgroup": c.cgroup + "\n", "9/stat": "9 (sh) S 8" + strings.Repeat(" 0", 48), "8/cmdline": c.parent + "\x00",
		} {
			writeFile(t, filepath.Join(root, name), text)
		}
		if got := stepOf(root, 9); got != c.want {
			t.Errorf("%s under %q: got %+v", c.cgroup, c.parent, got)
		}
	}
}

func TestFileName(t *testing.T) {
	// Job 8 is a task of array 4, and any other is an ordinary job.
	fakeCommand(t, "squeue", `for format; do m=${format##*:0}; done; echo "8${m}4_5$m$m$m"; echo "9${m}9$m$m$m"`)
	const array = " ARRAY_JOB_ID=4 ARRAY_TASK_ID=5"
	for _, c := range []struct{ variables, pattern, want string }{
		{"JOB_ID=8" + array, "%j-%A-%a-%4a-%12j", "8-4-5-0005-0000000008"},
		{"JOB_ID=9" + array, "%A-%a", "9-4294967294"},
		{"JOB_ID=9 JOB_USER=ann JOB_NAME=fit", "%x-%u-%h-%N-%%j-%q-%4-%", "fit-ann-n1.site-n1-%j-%q-%4-%"},
		{"JOB_ID=9 JOB_NAME=../../x%j", "%x.json", ".._.._x%j.json"},
		{"JOB_ID=9 JOB_NAME=..", "%x/a", "_../a"},
		{"JOB_ID=9", "%x/a", "_/a"},
		{"", "%h-%j-%3a-%x", "n1.site-%j-%3a-%x"},
	} {
		setVariables(t, c.variables)
		if got := placeIn(stepID{}).FileName(c.pattern, "n1.site"); got != c.want {
			t.Errorf("%s with %s: got %s, want %s", c.pattern, c.variables, got, c.want)
		}
	}
}
