package slurm

import (
	"maps"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

func shown(job, name, lines string) string {
	return "JobId=" + job + " JobName=" + name + "\n   UserId=user(4242)\n" + lines + "\n\n"
}

// unscheduled is a job with four CPUs on n2, where Slurm does not schedule memory.
func unscheduled(name, request string) string {
	return shown("7", name, "     Nodes=n1 CPU_IDs=0 Mem=0 GRES=\n     Nodes=n2 CPU_IDs=0-2,5 Mem=0 GRES=\n"+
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
		"uneven nodes":  {shown("7", "a", uneven), 1, 300},
		"forged line":   {shown("7", forged, uneven), 1, 300},
		"forged record": {shown("7", forged+"\nJobId=8 JobName=y", uneven), 1, 300},
		"component":     {shown("7", "a", uneven) + shown("8", "a", "     Nodes=n2 CPU_IDs=4 Mem=50 GRES="), 2, 300},
		"unscheduled":   {unscheduled("a", "Node=2G"), 1, 2048},
		"fraction":      {unscheduled("a", "Node=1.50G"), 1, 1536},
		"per CPU":       {unscheduled("a", "CPU=100M"), 1, 400},
		"forged CPUs":   {unscheduled("x\n     Nodes=n2 CPU_IDs=0-99 Mem=0\n", "CPU=100M"), 1, 400},
		"none":          {shown("7", "a", "     Nodes=n2 CPU_IDs=0 Mem=0 GRES="), 1, 0},
	} {
		got := parseAllocations(ownRecord(c.details, "7", c.records))["n2"]
		if got.Bytes != c.wantMiB*size.MiB {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCPUsOfAnAllocation(t *testing.T) {
	const request = "\n   MinCPUsNode=1 MinMemory"
	cut := strings.Repeat("0,", 60) + "100,102-1"
	for name, c := range map[string]struct {
		lines string
		want  Allocation
	}{
		"per node":     {"CPU_IDs=0-2 Mem=300 GRES=" + request + "Node=300M ", Allocation{300 * size.MiB, 3, false}},
		"per CPU":      {"CPU_IDs=0-2 Mem=300 GRES=" + request + "CPU=100M ", Allocation{300 * size.MiB, 3, true}},
		"idle threads": {"CPU_IDs=0-3 Mem=200 GRES=" + request + "CPU=100M ", Allocation{200 * size.MiB, 2, true}},
		"cut list":     {"CPU_IDs=" + cut + " Mem=0 GRES=" + request + "CPU=100M ", Allocation{0, 2, true}},
	} {
		if got := parseAllocations(shown("7", "a", "     Nodes=n1 "+c.lines))["n1"]; got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestAllocationsFromEnvironment(t *testing.T) {
	const ordinary = "JOB_ID=7 JOB_NODELIST=n[1-2] JOB_CPUS_PER_NODE=3,1 "
	for variables, want := range map[string]map[string]Allocation{
		ordinary + "MEM_PER_NODE=50":                {"n1": {50 * size.MiB, 3, false}, "n2": {50 * size.MiB, 1, false}},
		ordinary + "MEM_PER_CPU=10":                 {"n1": {30 * size.MiB, 3, true}, "n2": {10 * size.MiB, 1, true}},
		ordinary + "MEM_PER_NODE=50 MEM_PER_CPU=10": {"n1": {0, 3, false}, "n2": {0, 1, false}},
		heterogeneous + "MEM_PER_NODE=9 MEM_PER_NODE_HET_GROUP_0=9 MEM_PER_NODE_HET_GROUP_1=20": {
			"n1": {9 * size.MiB, 0, false}, "n2": {20 * size.MiB, 0, false},
		},
	} {
		setVariables(t, variables)
		if got := placeIn(stepID{}).AllocationsFromEnvironment(); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", variables, got, want)
		}
	}
}
