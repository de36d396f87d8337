// Package jobenv names the environment variables through which launch, the library and shmtop speak to each other.
package jobenv

const (
	// Job is set by launch to an id that is the same in all ranks of a job. shmtop groups processes by it.
	Job = "ONECOPY_JOB"
	// RecvBudget is the memory that a rank may spend on messages that it has not asked for.
	RecvBudget = "ONECOPY_RECV_BUDGET"
)
