package doctor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type files = map[string]string

const (
	mountinfo  = "proc/self/mountinfo"
	release    = "proc/sys/kernel/osrelease"
	shmemTHP   = "sys/kernel/mm/transparent_hugepage/shmem_enabled"
	yama       = "proc/sys/kernel/yama/ptrace_scope"
	slurmConf  = "etc/slurm/slurm.conf"
	cgroupConf = "etc/slurm/cgroup.conf"

	v1Mount = "1 0 0:1 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
	v2Mount = "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"

	linux      = "JobAcctGatherType=jobacct_gather/linux\n"
	byCgroup   = "JobAcctGatherType=jobacct_gather/cgroup\n"
	taskPlugin = "TaskPlugin=task/affinity,task/cgroup\n"
	constrain  = "ConstrainRAMSpace=yes\n"
)

// node builds the root directory of a node with cgroup v2. The node has scontrol only if its files include one in bin.
func node(t *testing.T, own files) string {
	root := t.TempDir()
	t.Setenv("PATH", filepath.Join(root, "bin"))
	t.Setenv("SLURM_CONF", "")
	all := files{mountinfo: v2Mount, release: "6.1.0-18-amd64", "sys/fs/cgroup/cgroup.controllers": "cpu memory\n"}
	maps.Copy(all, own)
	for name, text := range all {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func examine(t *testing.T, own files, version string) *Diagnosis {
	t.Helper()
	d, err := Examine(t.Context(), Options{Root: node(t, own), SlurmVersion: version})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func wantCounts(t *testing.T, d *Diagnosis, reported, enforced Count) {
	t.Helper()
	if len(d.Slurm) < 2 || d.Slurm[0].Counted != reported || d.Slurm[1].Counted != enforced {
		t.Fatalf("want %s and %s, got %+v", reported, enforced, d.Slurm)
	}
}

func TestSlurmCountsAndFixes(t *testing.T) {
	const params = "JobAcctGatherParams="
	for name, c := range map[string]struct {
		slurm, cgroup, version, mount string
		reported, enforced            Count
	}{
		"defaults":            {"", "", "22.05.8", v2Mount, NotAtAll, NotAtAll},
		"RSS":                 {linux, "", "22.05.8", v2Mount, NTimes, NotAtAll},
		"RSS, constrained":    {linux + taskPlugin, constrain, "22.05.8", v2Mount, NTimes, Once},
		"RSS kills":           {linux + params + "OverMemoryKill", "", "22.05.8", v2Mount, NTimes, NTimes},
		"RSS kills first":     {linux + taskPlugin + params + "OverMemoryKill", constrain, "22.05.8", v2Mount, NTimes, NTimes},
		"PSS kills":           {linux + params + "UsePss,OverMemoryKill", "", "22.05.8", v2Mount, Once, Once},
		"NoShared":            {linux + params + "NoShared,OverMemoryKill", "", "22.05.8", v2Mount, NotAtAll, NotAtAll},
		"no gatherer to kill": {params + "OverMemoryKill", "", "22.05.8", v2Mount, NotAtAll, NotAtAll},
		"no task plugin":      {linux, constrain, "22.05.8", v2Mount, NTimes, NotAtAll},
		"swap implies RAM":    {linux + taskPlugin, "ConstrainSwapSpace=yes", "22.05.8", v2Mount, NTimes, Once},
		"cgroups disabled":    {linux + taskPlugin, constrain + "CgroupPlugin=disabled", "24.05", v2Mount, NTimes, NotAtAll},
		"v2 before 23.11":     {byCgroup + taskPlugin, constrain, "23.02.7", v2Mount, NotAtAll, Once},
		"UsePss is ignored":   {byCgroup + taskPlugin + params + "UsePss", constrain, "22.05.8", v2Mount, NotAtAll, Once},
		"v2 from 23.11":       {byCgroup + taskPlugin, constrain, "23.11.0", v2Mount, Once, Once},
		"v1 before 24.11":     {byCgroup + taskPlugin, constrain, "24.05.4", v1Mount, NotAtAll, Once},
		"v1 from 24.11":       {byCgroup + params + "OverMemoryKill", "", "24.11", v1Mount, Once, NotAtAll},
		"v1 by name":          {byCgroup + taskPlugin, constrain + "CgroupPlugin=cgroup/v1", "23.11", v2Mount, NotAtAll, Once},
		"unknown version":     {byCgroup + taskPlugin, constrain, "", v2Mount, Unknown, Once},
		"no cgroups here":     {byCgroup + taskPlugin, constrain, "23.11", "", Unknown, Once},
	} {
		t.Run(name, func(t *testing.T) {
			own := files{slurmConf: c.slurm, cgroupConf: c.cgroup, mountinfo: c.mount}
			d := examine(t, own, c.version)
			wantCounts(t, d, c.reported, c.enforced)
			if c.reported == Unknown {
				return
			}
			for _, step := range slices.Concat(d.Slurm[0].Fix, d.Slurm[1].Fix) {
				file, line, _ := strings.Cut(step, ": ")
				own["etc/slurm/"+file] += "\n" + line
			}
			wantCounts(t, examine(t, own, c.version), Once, Once)
		})
	}
}

func TestSlurmFilesAsPeopleSaveThem(t *testing.T) {
	const kill = "JobAcctGatherParams=OverMemoryKill\n"
	for name, own := range map[string]files{
		"CRLF and a BOM":  {slurmConf: "\ufeff" + strings.ReplaceAll(linux+"\n"+kill, "\n", "\r\n")},
		"case and spaces": {slurmConf: "  jobacctgathertype = JobAcct_Gather/Linux\tJOBACCTGATHERPARAMS=\"overmemorykill\""},
		"comments":        {slurmConf: linux + "JobAcctGatherParams=OverMemoryKill#,UsePss\n#JobAcctGatherParams=UsePss"},
		"continued":       {slurmConf: linux + "JobAcctGatherParams=DisableGPUAcct,\\\r\n  OverMemoryKill"},
		"the last wins":   {slurmConf: byCgroup + linux + kill},
		"includes": {
			slurmConf: "ClusterName=Big\nINCLUDE %c.conf\r\ninclude d/*.conf", "etc/slurm/big.conf": linux, "etc/slurm/d/a.conf": kill,
		},
		"configless":         {"run/slurm/conf/slurm.conf": linux + kill},
		"controller is down": {slurmConf: linux + kill, "bin/scontrol": "#!/bin/sh\nexit 1"},
		"scontrol wins": {slurmConf: byCgroup, "bin/scontrol": `#!/bin/sh
echo 'Configuration data as of today
JobAcctGatherType       = jobacct_gather/linux
JobAcctGatherParams     = OverMemoryKill
SLURM_VERSION           = 22.05.8'`},
	} {
		t.Run(name, func(t *testing.T) { wantCounts(t, examine(t, own, ""), NTimes, NTimes) })
	}
}

func TestBadSlurmFiles(t *testing.T) {
	for text, want := range map[string]string{
		"\nInclude gone.conf": "slurm.conf:2: open ",
		"Include slurm.conf":  "includes itself",
		"A=b\nUsePss":         `slurm.conf:2: "UsePss" is not a setting`,
	} {
		_, err := Examine(t.Context(), Options{Root: node(t, files{slurmConf: text})})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestOtherFindings(t *testing.T) {
	const cacheKills = byCgroup + taskPlugin + "JobAcctGatherParams=OverMemoryKill"
	const shm = v2Mount + "2 0 0:2 / /dev/shm rw - tmpfs shm rw\n"
	for _, c := range []struct {
		own   files
		topic string
		level Level
		text  string
	}{
		{files{slurmConf: cacheKills, cgroupConf: constrain}, "enforcement", Problem, "reading files"},
		{files{slurmConf: cacheKills + ",no_file_cache", cgroupConf: constrain}, "enforcement", OK, "kernel"},
		{files{slurmConf: taskPlugin, cgroupConf: constrain + "AllowedRAMSpace=110.5"}, "throttling", Problem, "memory.high"},
		{files{slurmConf: linux + "JobAcctGatherParams=UsePss,NoShared"}, "gatherer", Problem, "will not start"},
		{nil, "cgroups", OK, "Version 2"},
		{files{mountinfo: v2Mount + v1Mount}, "cgroups", OK, "Version 1"},
		{files{release: "4.18.0-553.el8"}, "cgroups", Note, "memory.peak"},
		{files{"sys/fs/cgroup/cgroup.controllers": "cpu"}, "cgroups", Problem, "No memory controller"},
		{files{shmemTHP: "always [never] deny"}, "huge pages", OK, "MADV_COLLAPSE"},
		{files{shmemTHP: "always [never] deny", release: "5.14.0"}, "huge pages", Note, "no huge pages"},
		{files{shmemTHP: "never [deny]"}, "huge pages", Note, "no huge pages"},
		{files{"proc/meminfo": "HugePages_Total: 512\nHugepagesize: 2048 kB\n"}, "hugetlb", Note, "1 GiB"},
		{nil, "Yama", OK, "does not restrict"},
		{files{yama: "1\n"}, "Yama", OK, "PR_SET_PTRACER"},
		{files{yama: "2\n"}, "Yama", Note, "copied twice"},
		{nil, "/dev/shm", Note, "not a tmpfs"},
		{files{mountinfo: shm, "dev/shm/x": "", "proc/meminfo": "MemTotal: 9000000000000000 kB\n"}, "/dev/shm", Note, "little"},
		{files{mountinfo: v2Mount + "2 0 0:2 / /proc rw - proc proc rw,hidepid=invisible\n"}, "hidepid", Note, "only their own"},
	} {
		d := examine(t, c.own, "25.11")
		if all := slices.Concat(d.Slurm, d.Kernel); !slices.ContainsFunc(all, func(f Finding) bool {
			return f.Topic == c.topic && f.Level == c.level && strings.Contains(f.Text, c.text)
		}) {
			t.Errorf("want a %s on %s with %q, got %+v", c.level, c.topic, c.text, all)
		}
	}
}

func TestPrint(t *testing.T) {
	for conf, wants := range map[string][]string{
		"elsewhere": {"Slurm: not found", "hidepid"},
		slurmConf:   {"counted N times", `Fix: slurm.conf: JobAcctGatherParams=\x1b[2J,UsePss`, "shmtop does not change the figure"},
	} {
		var page strings.Builder
		if err := examine(t, files{conf: linux + "JobAcctGatherParams=\x1b[2J"}, "").Print(&page, 80); err != nil {
			t.Fatal(err)
		}
		t.Log("\n" + page.String())
		for _, want := range wants {
			if !strings.Contains(page.String(), want) {
				t.Errorf("no %q", want)
			}
		}
	}
}
