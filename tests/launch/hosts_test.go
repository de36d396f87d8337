package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// login runs the remote command as sshd would: in another directory, with a fresh environment, and after a banner.
const login = `printf 'Welcome\r\n\001\002 no newline'; echo notice >&2; cd /
	exec env -i PATH=/usr/bin:/bin LAUNCHER_TEST="$LAUNCHER_TEST" HOSTNAME=$1 sh -c "$2"`

// hosts returns the flags for a job on several hosts, with a shell script in place of ssh. The script gets a host and a
// command.
func hosts(list, ssh string, flags ...string) []string {
	return append([]string{"--hosts", list, "--ssh", "sh -c '" + strings.ReplaceAll(ssh, "'", `'\''`) + "' ssh"}, flags...)
}

func launch(t *testing.T, args ...string) []string {
	t.Helper()
	return append([]string{harness.Binary(t, "cmd/launch")}, args...)
}

func sortedLines(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

func TestDryRunShowsThePlacement(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"hydra": "a:2\n", "openmpi": "a slots=2\n", "pbs": "a\na\n", "capped": "a slots=2 max_slots=3\nb slots=2 max_slots=64\n",
		"dotted": "\ufeff# two hosts\r\nw.1.test\r\n\r\nw.2.test # spare\r\n", "bad": "a\nb slots=many\n",
		"pe": "a 4 all.q@a UNDEFINED\nb 2 all.q@b UNDEFINED\n",
	} {
		harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	const slurm = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-3] SLURM_TASKS_PER_NODE=2(x2),1 SLURM_NTASKS=5 SLURMD_NODENAME=n1"
	const het = "SLURM_JOB_ID_HET_GROUP_0=7 SLURM_JOB_NODELIST_HET_GROUP_0=n1 SLURM_TASKS_PER_NODE_HET_GROUP_0=2 " +
		"SLURM_JOB_ID_HET_GROUP_1=8 SLURM_JOB_NODELIST_HET_GROUP_1=m[1-2] SLURM_TASKS_PER_NODE_HET_GROUP_1=3,1 " +
		"SLURM_HET_SIZE=2 SLURM_JOB_NODELIST=n1 SLURM_NTASKS=2 SLURMD_NODENAME=n1 "
	hostname, err := os.Hostname()
	harness.Check(t, err)
	for _, c := range []struct{ env, args, want string }{
		{"", "-f pe", "a 4 0-3 ssh b 2 4-5 ssh"},
		{"PE_HOSTFILE=pe", "", "a 4 0-3 ssh b 2 4-5 ssh"},
		{"PE_HOSTFILE=pe", "-n 2 --simulate-nodes 2", "localhost 2 0-1 local"},
		{"PE_HOSTFILE=missing", "-n 2", "error: PE_HOSTFILE"},
		{"LSB_MCPU_HOSTS=a+1+b+2+a+2+ LSB_HOSTS=c", "", "a 3 0-2 ssh b 2 3-4 ssh"},
		{"LSB_MCPU_HOSTS=a+1+b", "", "error: LSB_MCPU_HOSTS"},
		{"LSB_DJOB_HOSTFILE=pbs", "", "a 2 0-1 ssh"},
		{"LSB_HOSTS=a+a+b", "", "a 2 0-1 ssh b 1 2 ssh"},
		{"LOADL_HOSTFILE=pbs", "", "a 2 0-1 ssh"},
		{"COBALT_NODEFILE=pbs", "", "a 2 0-1 ssh"},
		{"HYDRA_HOST_FILE=hydra PE_HOSTFILE=pe", "", "a 2 0-1 ssh"},
		{"OMPI_MCA_orte_default_hostfile=openmpi", "", "a 2 0-1 ssh"},
		{"SLURM_JOBID=7 SLURM_NODELIST=n[1-2]", "", "n1 1 0 srun n2 1 1 srun"},
		{het + "SLURM_JOB_ID=7", "", "n1 2 0-1 srun m1 3 2-4 srun m2 1 5 srun"},
		{het + "SLURM_JOB_ID=7", "-H m2", "m2 1 0 srun"},
		{het + "SLURM_JOB_ID=9", "", "n1 2 0-1 local"},
		{slurm, "-H N2,n3.cluster.test,n2", "n2 2 0-1 srun n3 1 2 srun"},
		{slurm, "-H n1,localhost,n2", "n1 2 0-1 srun n2 1 2 srun"},
		{slurm, "--ssh ssh", "n1 2 0-1 local n2 2 2-3 ssh n3 1 4 ssh"},
		{"", "-H localhost," + strings.ToUpper(hostname) + ".", "localhost 2 0-1 local"},
		{"", "-f hydra", "a 2 0-1 ssh"},
		{"", "-hostfile openmpi", "a 2 0-1 ssh"},
		{"PBS_NODEFILE=pbs", "", "a 2 0-1 ssh"},
		{"", "--hostfile dotted", "w.1.test 1 0 ssh w.2.test 1 1 ssh"},
		{"", "-hosts n[08-10] -n 7", "n08 3 0-2 ssh n09 2 3-4 ssh n10 2 5-6 ssh"},
		{"", "-H a:4,b:4,c -n 5", "a 4 0-3 ssh b 1 4 ssh"},
		{"", "-H a:4,b -ppn 2", "a 2 0-1 ssh b 2 2-3 ssh"},
		{"", "-H localhost,a,127.0.0.1", "localhost 2 0-1 local a 1 2 ssh"},
		{slurm, "", "n1 2 0-1 srun n2 2 2-3 srun n3 1 4 srun"},
		{slurm, "-ppn=1", "n1 1 0 srun n2 1 1 srun n3 1 2 srun"},
		{slurm, "-n 2", "n1 2 0-1 local"},
		{slurm, "-H n3", "n3 1 0 srun"},
		{slurm, "-n 4 --simulate-nodes 2", "localhost 4 0-3 local"},
		{slurm, "-H n4", "error: n4 is not in this Slurm allocation"},
		{"", "-f capped -n 32", "a 3 0-2 ssh b 29 3-31 ssh"},
		{"", "-f capped -n 68", "error: max_slots add up to 67"},
		{"", "-f bad", "error: bad:2"},
		{"", "-f missing", "error: missing"},
		{"", "-H n[1-999999999]", "error: --hosts"},
		{"", "-H a,b -ppn 2 -n 5", "error: need 3 hosts, and there are 2"},
		{"", "-H a -f pbs", "error: not both"},
		{"", "-n 1 --hosts=", "error: --hosts is empty"},
		{"", "-n 1 -x NO_SUCH_VARIABLE", "error: no such variable"},
		{"", "-n 1 --bind socket", "error: none, core or one-core"},
		{"", "-n four", "error: want a whole number"},
		{"", "-n 1 true : -n four", "error: want a whole number"},
		{"", "-n 1 --port-range 9-1", "error: --port-range"},
	} {
		command := slices.Concat([]string{"env", "-C", dir}, launch(t, "--dry-run"), strings.Fields(c.args), []string{"false"})
		var env []string
		for setting := range strings.FieldsSeq(c.env) {
			env = append(env, strings.ReplaceAll(setting, "+", " ")) // a plus stands for a space in a value
		}
		got := harness.Run(t, command, env...)
		if want, isError := strings.CutPrefix(c.want, "error: "); isError {
			if got.Code != 2 || !strings.Contains(got.Stderr, want) {
				t.Errorf("%s: %+v", c.args, got)
			}
		} else if got.Code != 0 || strings.Join(strings.Fields(got.Stdout), " ") != "HOST COUNT RANKS VIA "+want {
			t.Errorf("%s %s: %+v", c.env, c.args, got)
		}
	}
}

func TestRanksGetTheGPUsThatSrunWouldGive(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ env, flags, want string }{
		{"SLURM_GPUS=4", "", "4,5,6,7 4,5,6,7 4,5,6,7"},
		{"SLURM_GPUS_PER_TASK=a100:2", "", "4,5 6,7 4,5"},
		{"SLURM_TRES_PER_TASK=cpu=2,gres/gpu=1", "", "4 5 6"},
		{"SLURM_NTASKS_PER_GPU=2", "", "4 4 5"},
		{"SLURM_GPUS_PER_TASK=1 SLURM_GPU_BIND=none", "", "4,5,6,7 4,5,6,7 4,5,6,7"},
		{"SLURM_GPU_BIND=verbose,map_gpu:7*2,0", "", "7 7 4"},
		{"SLURM_TRES_BIND=gres/nic:closest+gres/gpu:mask:0x3,c", "", "4,5 6,7 4,5"},
		{"SLURM_GPUS_PER_TASK=1", "-x CUDA_VISIBLE_DEVICES=1,2", "1,2 1,2 1,2"},
		{"SLURM_GPU_BIND=map_gpu:9", "", "error: there is no GPU 9"},
		{"SLURM_GPU_BIND=single:0", "", "error: is not a count"},
		{"SLURM_GPU_BIND=farthest", "", `error: does not know "farthest"`},
	} {
		env := strings.Fields("SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=4,5,6,7 " + c.env)
		got := harness.Run(t, script(t, 3, "echo $PMI_RANK $CUDA_VISIBLE_DEVICES", strings.Fields(c.flags)...), env...)
		var devices []string
		for line := range strings.Lines(sortedLines(got.Stdout)) {
			devices = append(devices, strings.TrimSpace(line[1:]))
		}
		if want, isError := strings.CutPrefix(c.want, "error: "); isError {
			if got.Code != 126 || got.Stdout != "" || !strings.Contains(got.Stderr, want) {
				t.Errorf("%s: %+v", c.env, got)
			}
		} else if got.Code != 0 || strings.Join(devices, " ") != want {
			t.Errorf("%s: %+v", c.env, got)
		}
	}
}

func TestRanksOfManyHostsFindEachOther(t *testing.T) {
	t.Parallel()
	got := harness.Succeed(t, harness.Launch(t, 4, harness.Program("exchange"), hosts("a:2,localhost,b", login)...))
	got.Stdout = sortedLines(got.Stdout)
	expect(t, got, harness.Result{Stdout: "0 of 4 got from 1\n1 of 4 got from 2\n2 of 4 got from 3\n3 of 4 got from 0\n"})
}

func TestRemoteRanksGetArgumentsEnvironmentAndDirectory(t *testing.T) {
	t.Parallel()
	dir, log := t.TempDir(), filepath.Join(t.TempDir(), "log")
	const text = `printf "[%s]" $HOSTNAME $ONECOPY_NODE "$(pwd)" "$MINE" "$SET" "$DISPLAY" "$SSH_TTY" $ONECOPY_INTERFACE $ONECOPY_PORT_RANGE "$@"; echo`
	flags := hosts("a,b", `echo "$@" >>`+log+"; "+login, "-x", "SET=a,b=c", "-x", "DISPLAY", "--interface", "lo", "--port-range", "5000:5001")
	command := harness.Launch(t, 2, []string{"sh", "-c", text, "sh", "", "a b", `'"$(x)\`, "\xff*"}, flags...)
	got := harness.Succeed(t, append([]string{"env", "-C", dir}, command...), "MINE=my own", "HOSTNAME=login1", "DISPLAY=:1", "SSH_TTY=tty")
	rest := "[" + dir + `][my own][a,b=c][:1][][lo][5000-5001][][a b]['"$(x)\]` + "[\xff*]\n"
	if want := "[a][0]" + rest + "[b][1]" + rest; sortedLines(got.Stdout) != want {
		t.Errorf("got  %q\nwant %q", got.Stdout, want)
	}
	commands, err := os.ReadFile(log)
	if want := fmt.Sprintf("a exec '%s' '--as-keeper'\nb exec '%[1]s' '--as-keeper'\n", command[0]); sortedLines(string(commands)) != want {
		t.Errorf("ssh was given %q: %v", commands, err)
	}
	expect(t, harness.Run(t, script(t, 1, "pwd", "-wdir", dir)), harness.Result{Stdout: dir + "\n"})
}

func TestHandshakesAreBounded(t *testing.T) {
	t.Parallel()
	m := newMarker(t)
	p := harness.Start(t, launch(t, append(hosts("n[1-100]", "exec sleep 300"), "true")...), string(m))
	for range 3 { // the count must stay at the limit
		m.await(t, "sleep", 32)
	}
	p.Signal(syscall.SIGTERM)
	expect(t, p.Wait(), harness.Result{Code: 143})
	m.awaitNone(t)
}

func TestBadHostIsNamedAndNoRankStarts(t *testing.T) {
	t.Parallel()
	const cannot = "launch: cannot start ranks 1-2 on b: "
	for name, c := range map[string]struct{ onB, want string }{
		"refused": {`printf 'Banner\nssh: Connection \033refused\r\n' >&2; exit 255`, cannot + "ssh: Connection  refused\n"},
		"silent":  {"exec sleep 300", cannot + "no answer for 2s (--host-timeout)\n"},
		"version": {"echo onecopy-agent speaks protocol 0; exec sleep 300",
			cannot + `its launch speaks protocol "0" and this one "1"; install the same version on both` + "\n"},
		// After the greeting comes an Exited frame for rank 7, which is not on this host.
		"garbled": {`printf 'onecopy-agent speaks protocol 1\nB\0\0\0\7\0\0\0\0\0\0\0\0'; exec sleep 300`, "launch: lost ranks 1-2 on b: " +
			"something other than its agent writes to the connection; check what the login starts in the background\n"},
		"endless": {"exec yes", cannot + "its login printed more than 1 MiB, and started no agent\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMarker(t)
			flags := hosts("localhost,b:2", "if [ $1 = b ]; then "+c.onB+"; fi", "--host-timeout", "2")
			expect(t, harness.Run(t, script(t, 3, "echo started", flags...), string(m)), harness.Result{Code: 1, Stderr: c.want})
			m.awaitNone(t)
		})
	}
}

func TestRemoteFailureNamesRankHostAndCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		command, flags []string
		code           int
		want           string
	}{
		"exit": {[]string{"sh", "-c", "[ $PMI_RANK = 1 ] && exit 3; exec sleep 300"}, nil, 3, "rank 1 on b exited with status 3"},
		"program": {[]string{"no-such-program"}, []string{"-n", "1"}, 127,
			`rank 0 on a cannot start "no-such-program": not found in PATH`},
		"directory": {[]string{"true"}, []string{"-n", "1", "--wdir", "/no/such"}, 126,
			`rank 0 on a cannot start "true": cannot enter the working directory "/no/such": no such file or directory`},
		"join": {append([]string{"sh", "-c", `[ $PMI_RANK = 1 ] && exec sleep 300; exec "$@"`, "sh"}, harness.Program("exchange")...),
			[]string{"--join-timeout", "300ms"}, 1,
			"rank 1 on b has not joined the job, and others have waited 300ms for it (--join-timeout)"},
		"timeout": {[]string{"sleep", "300"}, []string{"--timeout", "0.5"}, 124, "the job has not finished in 500ms (--timeout)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMarker(t)
			got := harness.Run(t, harness.Launch(t, 2, c.command, hosts("a,b", login, c.flags...)...), string(m))
			expect(t, got, harness.Result{Code: c.code, Stderr: "launch: " + c.want + "\n"})
			m.awaitNone(t)
		})
	}
}

func TestBindOneCoreAssignsCoresRoundRobin(t *testing.T) {
	t.Parallel()
	const cpus = "echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status)"
	cores := len(countLines(harness.Succeed(t, []string{"sh", "-c", siblingsOfAllowedCPUs}).Stdout))
	byRank := make([]string, 2*cores)
	for line := range strings.Lines(harness.Succeed(t, script(t, 2*cores, cpus, "--bind", "one-core")).Stdout) {
		number, list, _ := strings.Cut(line, " ")
		rank, err := strconv.Atoi(number)
		harness.Check(t, err)
		byRank[rank] = list
	}
	if len(countLines(strings.Join(byRank, ""))) != cores || !slices.Equal(byRank[:cores], byRank[cores:]) {
		t.Errorf("on %d cores, the ranks have %q", cores, byRank)
	}
}

// siblingsOfAllowedCPUs prints one line for each core that the shell may use.
const siblingsOfAllowedCPUs = `for cpu in $(grep Cpus_allowed_list /proc/self/status | cut -f2 | tr , ' '); do
	for n in $(seq ${cpu%-*} ${cpu#*-}); do cat /sys/devices/system/cpu/cpu$n/topology/thread_siblings_list; done; done | sort -u`

func TestBindGivesRanksCoresOfTheirOwn(t *testing.T) {
	t.Parallel()
	all := sortedLines(harness.Succeed(t, []string{"sh", "-c", siblingsOfAllowedCPUs}).Stdout)
	count := strings.Count(all, "\n")
	for _, n := range []int{1, min(2, count), 2 * count} {
		want := sortedLines(strings.Repeat(all, max(1, n/count)))
		if got := sortedLines(harness.Succeed(t, script(t, n, siblingsOfAllowedCPUs, "--bind", "core")).Stdout); got != want || count == 0 {
			t.Errorf("%d ranks have the cores %q, want %q", n, got, want)
		}
	}
}
