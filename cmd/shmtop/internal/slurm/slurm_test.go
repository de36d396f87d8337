package slurm

import (
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func record(job, name, lines string) string {
	return "JobId=" + job + " JobName=" + name + "\n   UserId=user(4242)\n" + lines + "\n\n"
}

// unscheduled is a job with four CPUs on n2, where Slurm does not schedule memory.
func unscheduled(name, request string) string {
	return record("7", name, "     Nodes=n1 CPU_IDs=0 Mem=0 GRES=\n     Nodes=n2 CPU_IDs=0-2,5 Mem=0 GRES=\n"+
		"   MinCPUsNode=1 MinMemory"+request+" MinTmpDiskNode=0")
}

func TestAllocation(t *testing.T) {
	const (
		uneven = "     Nodes=n[1-2] CPU_IDs=0-2 Mem=300 GRES=\n     Nodes=n3 CPU_IDs=0 Mem=100 GRES="
		forged = "x\n     Nodes=n2 CPU_IDs=0 Mem=9000 GRES=\n     Nodes=n[1-9999999999] CPU_IDs=0 Mem=1\n"
	)
	for name, c := range map[string]struct {
		details string
		records int
		wantMiB int64
	}{
		"uneven nodes":  {record("7", "a", uneven), 1, 300},
		"forged line":   {record("7", forged, uneven), 1, 300},
		"forged record": {record("7", forged+"\nJobId=8 JobName=y", uneven), 1, 300},
		"component":     {record("7", "a", uneven) + record("8", "a", "     Nodes=n2 CPU_IDs=4 Mem=50 GRES="), 2, 300},
		"unscheduled":   {unscheduled("a", "Node=2G"), 1, 2048},
		"fraction":      {unscheduled("a", "Node=1.50G"), 1, 1536},
		"per CPU":       {unscheduled("a", "CPU=100M"), 1, 400},
		"forged CPUs":   {unscheduled("x\n     Nodes=n2 CPU_IDs=0-99 Mem=0\n", "CPU=100M"), 1, 400},
		"none":          {record("7", "a", "     Nodes=n2 CPU_IDs=0 Mem=0 GRES="), 1, 0},
	} {
		got, err := leastMemory(ownRecord(c.details, "7", c.records), "n2")
		if got != c.wantMiB*size.MiB || (err == nil) != (got > 0) {
			t.Errorf("%s: got %d, %v", name, got, err)
		}
	}
}

func TestNoteKeepsTheUsersComment(t *testing.T) {
	full := strings.Repeat("x", longestComment-len(" [shmtop new]"))
	for before, want := range map[string]string{
		"":                         "[shmtop new]",
		"[shmtop old]":             "[shmtop new]",
		"a [b] [shmtop old] later": "a [b] later [shmtop new]",
		full:                       full + " [shmtop new]",
		full + "x":                 "",
	} {
		if got, err := withNote(before, "new"); got != want || (err == nil) != (want != "") {
			t.Errorf("%q became %q (%v)", before, got, err)
		}
	}
}
