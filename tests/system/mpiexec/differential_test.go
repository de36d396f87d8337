//go:build system

package mpiexec

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// show prints what a rank has been given. The stand-in for ssh sets ON.
const show = `#!/bin/sh
echo "rank=$PMI_RANK$OMPI_COMM_WORLD_RANK/$PMI_SIZE$OMPI_COMM_WORLD_SIZE ${0##*/} [$*] host=$ON dir=$(pwd) A=$A B=$B" \
	"local=${MPI_LOCALRANKID:-$OMPI_COMM_WORLD_LOCAL_RANK}/${MPI_LOCALNRANKS:-$OMPI_COMM_WORLD_LOCAL_SIZE}" \
	"${CPUS:+$(grep Cpus_allowed_list /proc/self/status)}"
`

// standInSSH runs its command on this machine. Open MPI's daemons each need a directory of their own.
const standInSSH = `#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
export ON=$1 TMPDIR=$(mktemp -d -p "${0%/*}")
shift
exec sh -c "$*"
`

// peers says which of the other launchers understand a command line.
type peers int

const (
	hydra peers = 1 << iota
	openMPI
	both = hydra | openMPI
)

// In commandLines, @1 and @2 stand for two other hosts, and ./a and ./b are copies of the script show.
var commandLines = []struct {
	peers      peers
	env, words string
}{
	{both, "", "-n 3 ./a x -n y"},
	{both, "A=1", "-np 2 ./a"},
	{both, "", "-n 1 ./a x : -n 2 ./b y z"},
	{both, "", "-n 1 ./a : -n 1 ./b : -n 1 ./a again"},
	{both, "", "-wdir sub -n 2 DIR/a"},
	{both, "", "-n 1 -wdir DIR/sub ./c : -n 1 ./b"},
	{both, "", "-host @1:2,@2:1 -n 3 ./a"},
	{both, "", "-host @1:2,@2:2 -n 1 ./a : -n 3 ./b"},
	{both, "CPUS=1", "-n 1 -bind-to core ./a"},
	{both, "CPUS=1", "-n 2 -bind-to none ./a"},
	{both, "", "-N 2 ./a"},
	{hydra, "", "-hosts @1,@2 -n 2 ./a"},
	{hydra, "", "-hosts @1,@2 -ppn 2 -n 4 ./a"},
	{hydra, "", "-f colons -n 3 ./a"},
	{hydra, "", "-machinefile colons -n 2 ./a"},
	{hydra, "HYDRA_HOST_FILE=colons", "-n 3 ./a"},
	{hydra, "", "-hosts @1:4,@2:4 -n 2 ./a : -ppn 2 -n 2 ./b"},
	{hydra, "", "-ppn 2 ./a"},
	{hydra, "", "-ppn 1 -n 3 ./a"},
	{hydra, "", "-n 2 -env A 4 ./a"},
	{hydra, "", "-n 1 -env A 1 ./a : -n 1 -env B 2 ./b"},
	{hydra, "A=0", "-genv A 1 -genv B=2 -genvall -n 1 ./a : -n 1 -env A 3 ./b"},
	{hydra, "", "-l -n 2 ./a"},
	{hydra, "", "-prepend-rank -disable-auto-cleanup -n 2 ./a"},
	{openMPI, "B=2", "-x A=1 -x B -n 2 ./a"},
	{openMPI, "", "-n 1 -x A=1 ./a : -n 1 ./b"},
	{openMPI, "", "--allow-run-as-root --oversubscribe -c 3 --map-by slot ./a"},
	{openMPI, "", "--hostfile slots -n 3 ./a"},
	{openMPI, "", "--machinefile slots ./a"},
	{openMPI, "", "-H @1:2 -H @2:1 ./a"},
	{openMPI, "", "-H @1:1,@2:1 -n 4 ./a"},
	{openMPI, "", "-H @1,@1,@2 -n 3 ./a"},
	{openMPI, "", "-H @1:2,@2:2 --map-by ppr:1:node ./a"},
	{openMPI, "", "-H @1:2,@2:2 -npernode 2 ./a"},
	{openMPI, "", "-H @1:2,@2:2 -pernode ./a"},
	{openMPI, "", "-H @1:2,@2:2 -n 2 --map-by node ./a"},
	{openMPI, "", "-n 1 -H @2 ./a : -n 2 -H @1:2 ./b"},
	{hydra, "PBS_NODEFILE=DIR/lines", "-n 3 ./a"},
	{hydra, "SGE_ROOT=DIR ARC=lx-amd64 JOB_ID=7 PE_HOSTFILE=DIR/pe", "-n 1 ./a : -n 2 ./b"},
	{hydra, "MP_CHILD=0 LOADL_HOSTFILE=DIR/lines", "-n 3 ./a"},
	{hydra, "COBALT_NODEFILE=DIR/lines", "-n 3 ./a"},
}

func TestLaunchRunsTheJobThatTheOtherLaunchersDo(t *testing.T) {
	dir := t.TempDir()
	expand := strings.NewReplacer("@1", "192.0.2.1", "@2", "192.0.2.2", "DIR", dir).Replace
	harness.Check(t, os.Mkdir(dir+"/sub", 0o755))
	for name, text := range map[string]string{
		"a": show, "b": show, "sub/c": show, "ssh": standInSSH,
		"colons": expand("@1:2\n@2:1\n"), "slots": expand("@1 slots=2\n@2 slots=1\n"), "lines": expand("@1\n@1\n@2\n"),
		"pe": expand("@1 2 all.q@a UNDEFINED\n@2 1 all.q@b UNDEFINED\n"),
	} {
		harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	ssh := dir + "/ssh"
	others := map[peers][]string{
		hydra: {"mpiexec.mpich", "-iface", "lo", "-launcher", "ssh", "-launcher-exec", ssh},
		openMPI: {
			"env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1",
			"mpirun.openmpi", "--mca", "oob_tcp_if_include", "lo", "--mca", "plm_rsh_agent", ssh,
		},
	}
	for _, c := range commandLines {
		t.Run(strings.TrimSpace(c.env+" "+c.words), func(t *testing.T) {
			t.Parallel()
			run := func(launcher ...string) string {
				command := slices.Concat(offline, []string{"env", "-C", dir}, launcher, strings.Fields(expand(c.words)))
				output := harness.Succeed(t, command, strings.Fields(expand(c.env))...).Stdout
				return strings.Join(slices.Sorted(strings.Lines(output)), "")
			}
			ours := run(harness.Binary(t, "cmd/launch"), "--ssh", ssh)
			for peer, launcher := range others {
				if c.peers&peer == 0 {
					continue
				}
				if theirs := cmp.Or(run(launcher...), "nothing"); theirs != ours {
					t.Errorf("launch gave\n%sand %s\n%s", ours, launcher, theirs)
				}
			}
		})
	}
}
