package launcher

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/transport"
)

// seat is all that a launcher without PMI-1 tells a rank.
type seat struct {
	rank, size int
	job        string
	oneNode    bool
	remedy     string // how to start the job so that it needs no shared directory
}

var jobOfOne = seat{size: 1}

const (
	openMPISize = "OMPI_COMM_WORLD_SIZE"
	openMPIRank = "OMPI_COMM_WORLD_RANK"
	slurmSize   = "SLURM_STEP_NUM_TASKS" // SLURM_NTASKS and SLURM_PROCID are set in a batch script too
	slurmRank   = "SLURM_PROCID"
)

// findSeat reads the variables of the launcher nearest to this process.
func findSeat() (seat, error) {
	// The ranks of mpirun inherit the step in which its daemons run, so it comes first, unless this process is the task.
	isTask := os.Getenv("SLURM_TASK_PID") == strconv.Itoa(os.Getpid()) && inSlurmStep()
	if !isTask && os.Getenv(openMPISize)+os.Getenv(openMPIRank) != "" {
		return openMPISeat()
	}
	if !isTask {
		if err := refuseUnknownLauncher(); err != nil {
			return seat{}, err
		}
	}
	if inSlurmStep() {
		return slurmSeat()
	}
	return jobOfOne, nil
}

// refuseUnknownLauncher keeps the ranks of a launcher that cannot be joined from each running as a job of one.
func refuseUnknownLauncher() error {
	// srun --mpi=pmix and --mpi=cray_shasta set some of these too, as copies of Slurm's own.
	signs := []struct{ variable, whenAlone, copyOf string }{
		{pmi.SizeVariable, "1", slurmSize}, {pmi.RankVariable, "0", slurmRank}, {"PMI_PORT", "", ""},
		{"PMIX_RANK", "", slurmRank}, {"PALS_RANKID", "", slurmRank},
	}
	for _, sign := range signs {
		value := os.Getenv(sign.variable)
		if value == "" || value == sign.whenAlone {
			continue
		}
		if value != os.Getenv(sign.copyOf) || !inSlurmStep() {
			return fmt.Errorf("%s is %q, but no launcher offers PMI-1 through %s: use launch, srun or the mpiexec of MPICH "+
				"or Open MPI, or unset %[1]s to run as a job of one", sign.variable, value, pmi.FDVariable)
		}
	}
	return nil
}

// inSlurmStep is false in a batch script and in the shell of salloc, which are one process however large the job.
func inSlurmStep() bool {
	const firstSpecialStep = 0xfffffff0 // batch, extern and interactive are above it
	step, err := strconv.ParseInt(os.Getenv("SLURM_STEP_ID"), 10, 64)
	if os.Getenv(slurmSize) == "" || err == nil && (step < 0 || step >= firstSpecialStep) {
		return false
	}
	// A script that was submitted from a step inherits that step's variables.
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	return !strings.Contains(string(cgroups), "/job_"+os.Getenv("SLURM_JOB_ID")+"/step_batch")
}

func slurmSeat() (seat, error) {
	s, err := readSeat(slurmRank, slurmSize)
	if err != nil || s.size == 1 {
		return s, err
	}
	job, jobErr := number("SLURM_JOB_ID", slurmSize)
	step, stepErr := number("SLURM_STEP_ID", slurmSize)
	s.job = fmt.Sprintf("slurm-%d.%d-%s", job, step, digest(slurmSize, "SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"))
	s.oneNode = os.Getenv("SLURM_STEP_NUM_NODES") == "1"
	s.remedy = "srun --mpi=pmi2"
	return s, errors.Join(jobErr, stepErr)
}

func openMPISeat() (seat, error) {
	s, err := readSeat(openMPIRank, openMPISize)
	if err != nil || s.size == 1 {
		return s, err
	}
	// Open MPI 4 has only 16 bits that vary in its namespace, but gives each job a random key.
	const namespace, key = "PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"
	if os.Getenv(namespace)+os.Getenv(key) == "" {
		return s, fmt.Errorf("%s is %d, but %s does not name the job: unset the first to run as a job of one", openMPISize, s.size, namespace)
	}
	s.job = "mpirun-" + digest(openMPISize, namespace, key)
	s.oneNode = os.Getenv("OMPI_COMM_WORLD_LOCAL_SIZE") == os.Getenv(openMPISize)
	s.remedy = "launch, or srun --mpi=pmi2"
	return s, nil
}

func readSeat(rankVariable, sizeVariable string) (s seat, err error) {
	if s.size, err = number(sizeVariable, rankVariable); err != nil {
		return s, err
	}
	if s.rank, err = number(rankVariable, sizeVariable); err != nil {
		return s, err
	}
	if s.rank >= s.size || s.size > transport.MaxRanks {
		return s, fmt.Errorf("%s=%d and %s=%d are no place in a job of at most %d ranks", rankVariable, s.rank, sizeVariable, s.size, transport.MaxRanks)
	}
	return s, nil
}

// number reads a variable that a launcher sets whenever it sets another.
func number(variable, beside string) (int, error) {
	n, err := strconv.ParseUint(os.Getenv(variable), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, but a launcher that sets %s sets it to a number: unset both to run as a job of one",
			variable, os.Getenv(variable), beside)
	}
	return int(n), nil
}

// digest turns the values of variables into a part of a file name.
func digest(variables ...string) string {
	hash := sha256.New()
	for _, variable := range variables {
		_, _ = fmt.Fprintf(hash, "%q", os.Getenv(variable))
	}
	return fmt.Sprintf("%.8x", hash.Sum(nil))
}
