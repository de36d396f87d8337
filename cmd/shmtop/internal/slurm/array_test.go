package slurm

import (
	"fmt"
	"strings"
	"testing"
)

const arrayListing = `JobId=7 ArrayJobId=7 ArrayTaskId=3,5-6,10-14:2%4 ArrayTaskThrottle=4 JobName=fit
   UserId=user(4242) GroupId=user(4242) MCS_label=N/A
   JobState=PENDING Reason=Resources Dependency=(null)
   SubmitTime=1800000000 EligibleTime=Unknown
   MinCPUsNode=1 MinMemoryNode=1.50G MinTmpDiskNode=0

JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=fit
   UserId=user(4242) GroupId=user(4242) MCS_label=N/A
   JobState=RUNNING Reason=None Dependency=(null)
   SubmitTime=1800000000 EligibleTime=1800000000
   MinCPUsNode=2 MinMemoryCPU=100M MinTmpDiskNode=0

JobId=9 ArrayJobId=7 ArrayTaskId=2 JobName=fit
   UserId=user(4242) GroupId=user(4242) MCS_label=N/A
   JobState=FAILED Reason=None Dependency=(null)
   SubmitTime=1800000009 EligibleTime=1800000009
   MinCPUsNode=1 MinMemoryTRES=10M MinTmpDiskNode=0
   MemPerTres=gres/gpu:10
`

func TestParseTasks(t *testing.T) {
	tasks, err := parseTasks(arrayListing, "7")
	var got []string
	for _, task := range tasks {
		got = append(got, fmt.Sprintln(indexRanges(task.Indexes), task.UID, task.State, task.Memory, task.PerGPU, task.Submit.Unix()))
	}
	want := "3,5-6,10,12,14 4242 PENDING --mem=1536M false 1800000000\n1 4242 RUNNING --mem-per-cpu=100M false 1800000000\n" +
		"2 4242 FAILED --mem=10M true 1800000009\n"
	if err != nil || strings.Join(got, "") != want {
		t.Errorf("got %q, %v", got, err)
	}
	for listing, want := range map[string]string{
		"JobId=7 JobName=fit\n": "not an array",
		arrayListing + "   Comment=a\n   JobState=COMPLETED Reason=None\n": "line breaks",
	} {
		if _, err := parseTasks(listing, "7"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
