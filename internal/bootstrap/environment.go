package bootstrap

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/onecopy-hpc/onecopy/internal/cgroup"
	"github.com/onecopy-hpc/onecopy/internal/pmi"
	"github.com/onecopy-hpc/onecopy/transport"
)

// launchEnv is what a launcher without PMI-1 tells a rank through environment variables.
type launchEnv struct {
	rank, size  int
	job         string // the same for all ranks, and unique among the jobs that run at one time; part of a file name
	oneNode     bool   // all ranks run on one machine, so no TCP port is opened
	alternative string // for error messages: how to start the job so that it needs no shared directory
}

const (
	openMPISize = "OMPI_COMM_WORLD_SIZE"
	openMPIRank = "OMPI_COMM_WORLD_RANK"
	slurmSize   = "SLURM_STEP_NUM_TASKS" // SLURM_NTASKS and SLURM_PROCID are set in a batch script too
	slurmRank   = "SLURM_PROCID"
)

// readLaunchEnv reads the variables of the innermost launcher, since a process also inherits those of any outer one.
func readLaunchEnv() (launchEnv, error) {
	// The ranks of mpirun inherit the variables of the Slurm step in which its daemons run.
	// So Open MPI's variables take precedence, unless Slurm started this very process.
	isTask := os.Getenv("SLURM_TASK_PID") == strconv.Itoa(os.Getpid()) && inSlurmStep()
	if !isTask && os.Getenv(openMPISize)+os.Getenv(openMPIRank) != "" {
		return readOpenMPIEnv()
	}
	if !isTask {
		if err := refuseUnknownLauncher(); err != nil {
			return launchEnv{}, err
		}
	}
	if inSlurmStep() {
		return readSlurmEnv()
	}
	return launchEnv{size: 1}, nil
}

// refuseUnknownLauncher returns an error if the variables show a launcher that the library cannot use.
// Otherwise each of its ranks would silently run as a job of one.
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

// inSlurmStep reports whether this process belongs to a step that srun started.
// A batch script and the shell of salloc do not: each is one process, however large the job.
func inSlurmStep() bool {
	const firstSpecialStep = 0xfffffff0 // batch, extern and interactive are above it
	step, err := strconv.ParseInt(os.Getenv("SLURM_STEP_ID"), 10, 64)
	if os.Getenv(slurmSize) == "" || err == nil && (step < 0 || step >= firstSpecialStep) {
		return false
	}
	// A script that was submitted from a step inherits that step's variables, so only its cgroup shows that it is a batch script.
	batch := "/job_" + os.Getenv("SLURM_JOB_ID") + "/step_batch"
	return !slices.ContainsFunc(cgroup.ReadMembership("/proc/self").Paths, func(path string) bool { return strings.Contains(path, batch) })
}

func readSlurmEnv() (launchEnv, error) {
	env, err := readRankAndSize(slurmRank, slurmSize)
	if err != nil || env.size == 1 {
		return env, err
	}
	job, jobErr := readNumber("SLURM_JOB_ID", slurmSize)
	step, stepErr := readNumber("SLURM_STEP_ID", slurmSize)
	env.job = fmt.Sprintf("slurm-%d.%d-%s", job, step, digest(slurmSize, "SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT"))
	env.oneNode = os.Getenv("SLURM_STEP_NUM_NODES") == "1"
	env.alternative = "srun --mpi=pmi2"
	return env, errors.Join(jobErr, stepErr)
}

func readOpenMPIEnv() (launchEnv, error) {
	env, err := readRankAndSize(openMPIRank, openMPISize)
	if err != nil || env.size == 1 {
		return env, err
	}
	// Open MPI 4 has only 16 bits that vary in its namespace, but gives each job a random key.
	const namespace, key = "PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"
	if os.Getenv(namespace)+os.Getenv(key) == "" {
		return env, fmt.Errorf("%s is %d, but %s does not name the job: unset the first to run as a job of one", openMPISize, env.size, namespace)
	}
	env.job = "mpirun-" + digest(openMPISize, namespace, key)
	env.oneNode = os.Getenv("OMPI_COMM_WORLD_LOCAL_SIZE") == os.Getenv(openMPISize)
	env.alternative = "launch, or srun --mpi=pmi2"
	return env, nil
}

func readRankAndSize(rankVariable, sizeVariable string) (launchEnv, error) {
	size, sizeErr := readNumber(sizeVariable, rankVariable)
	rank, rankErr := readNumber(rankVariable, sizeVariable)
	env := launchEnv{rank: rank, size: size}
	if err := cmp.Or(sizeErr, rankErr); err != nil {
		return env, err
	}
	if env.rank >= env.size || env.size > transport.MaxRanks {
		return env, fmt.Errorf("%s=%d and %s=%d are no place in a job of at most %d ranks", rankVariable, env.rank, sizeVariable, env.size, transport.MaxRanks)
	}
	return env, nil
}

// readNumber parses a variable that a launcher always sets together with the variable named by beside.
func readNumber(variable, beside string) (int, error) {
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
