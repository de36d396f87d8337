package slurm

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func shownJob(header, name string) string {
	return header + " JobName=" + name + `
   UserId=ada(1000) GroupId=ada(1000) MCS_label=N/A
   Priority=1 Nice=0 Account=physics QOS=normal
   Requeue=1 Restarts=2 BatchFlag=1 Reboot=0 ExitCode=0:0
   SubmitTime=1800000007 EligibleTime=1800000007
   Partition=main AllocNode:Sid=login:1
   NodeList=n1
     Nodes=n1 CPU_IDs=0-1 Mem=300 GRES=

`
}

func TestParseDetails(t *testing.T) {
	array := shownJob("JobId=5 ArrayJobId=4 ArrayTaskId=0", "a") + shownJob("JobId=4 ArrayJobId=4 ArrayTaskId=1", "b")
	for _, test := range []struct{ text, job, id, name, account string }{
		{shownJob("JobId=4", "two words"), "4", "4", "two words", "physics"},
		{array, "4", "4_1", "b", "physics"},
		{shownJob("JobId=5 HetJobId=4 HetJobOffset=1", "a"), "5", "4+1", "a", "physics"},
		{shownJob("JobId=4", "a\n   Priority=1 Nice=0 Account=other QOS=normal"), "4", "4", "a", ""},
	} {
		d, err := parseDetails(test.text, test.job)
		if err != nil || d.ID != test.id || d.Name != test.name || d.Account != test.account || d.UID != 1000 || d.User != "ada" ||
			d.Partition != "main" || d.Restarts != 2 || d.Submitted.Unix() != 1800000007 || d.Allocations["n1"].CPUs != 2 {
			t.Errorf("for %s, got %+v (%v)", test.id, d, err)
		}
	}
	if _, err := parseDetails(array, "6"); !errors.Is(err, ErrUnknownJob) {
		t.Errorf("for a job that is not shown, got %v", err)
	}
}

// A local time is ambiguous in the hour when the clocks go back, and Go does not read every TZ that Slurm does.
func TestReadDetailsAsksForTimesInSeconds(t *testing.T) {
	dir := t.TempDir()
	script := "#!/bin/sh\n[ \"$SLURM_TIME_FORMAT\" = %s ] && echo '" + shownJob("JobId=4", "a") + "'\n"
	if err := os.WriteFile(filepath.Join(dir, "scontrol"), []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	if d, err := ReadDetails(t.Context(), "4"); err != nil || d.Submitted.Unix() != 1800000007 {
		t.Errorf("got %+v (%v)", d, err)
	}
}
