package slurm

import (
	"context"
	"fmt"
	"strings"
)

// PartitionOf asks the controller for the partition in which a job runs. job is the job's own number. Only fields that
// Slurm writes are listed, so the job's owner cannot forge the answer.
func PartitionOf(job string) (string, error) {
	listed, err := Output(context.Background(), "squeue", "--noheader", "--all", "--states=all", "--jobs", job, "--format=%A %P")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(listed) {
		if partition, found := strings.CutPrefix(strings.TrimSpace(line), job+" "); found {
			return partition, nil
		}
	}
	return "", fmt.Errorf("squeue does not list job %s", job)
}

// Partitions asks the controller for the names of all partitions.
func Partitions() ([]string, error) {
	listed, err := Output(context.Background(), "sinfo", "--noheader", "--all", "--format=%R")
	return strings.Fields(listed), err
}
