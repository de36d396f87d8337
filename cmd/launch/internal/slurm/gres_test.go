package slurm

import (
	"maps"
	"testing"
)

func TestGRESAreThoseOfTheComponent(t *testing.T) {
	const details = `JobId=7 HetJobId=7 HetJobOffset=0 JobName=a
     Nodes=n[1-2] CPU_IDs=0-1 Mem=200 GRES=gpu:a100:2(IDX:0,3),bandwidth(CNT:100)
     Nodes=n3 CPU_IDs=0 Mem=100 GRES=

JobId=70 HetJobId=7 HetJobOffset=1 JobName=a
     Nodes=n1 CPU_IDs=2 Mem=100 GRES=gpu:1(IDX:1)
`
	want := map[string]string{"n1": "gpu:a100:2,bandwidth:100", "n2": "gpu:a100:2,bandwidth:100", "n3": ""}
	got, err := parseGRES(details, "7")
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
