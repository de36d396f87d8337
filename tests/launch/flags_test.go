package launch

import (
	"slices"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// runWords runs launch with words in which SHOW stands for a program that prints a rank's view.
func runWords(t *testing.T, words, show string, env ...string) harness.Result {
	command := []string{harness.Binary(t, "cmd/launch")}
	for word := range strings.FieldsSeq(words) {
		if word == "SHOW" {
			command = append(command, "sh", "-c", "echo $PMI_RANK "+show+` "$@"`, "sh")
		} else {
			command = append(command, word)
		}
	}
	return harness.Run(t, command, env...)
}

func inOneLine(text string) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(strings.TrimSpace(text), "\n")), "; ")
}

func TestCommandLinesOfOtherLaunchers(t *testing.T) {
	t.Parallel()
	const local = "$MPI_LOCALRANKID/$MPI_LOCALNRANKS $OMPI_COMM_WORLD_LOCAL_RANK/$OMPI_COMM_WORLD_LOCAL_SIZE $SLURM_PROCID $SLURM_LOCALID"
	const appnum = `$(bash -c 'echo cmd=init pmi_version=1 >&$0; read <&$0; echo cmd=get_appnum >&$0; read <&$0; echo ${REPLY##*=}
		echo cmd=finalize >&$0; read <&$0' $PMI_FD)`
	for _, c := range []struct{ env, words, show, want string }{
		{"", "-n 1 SHOW a : -n 2 SHOW b", "$PMI_SIZE " + appnum, "0 3 0 a; 1 3 1 b; 2 3 1 b"},
		{"", "-n 1 -env A 1 -wdir /usr SHOW : -genv B -2 -wd /etc -n 1 SHOW", "$A $B $(pwd)", "0 1 -2 /usr; 1 -2 /etc"},
		{"A=0", "-n 1 -x A=1 SHOW : -n 1 SHOW", "$A", "0 1; 1 0"},
		{"", "-n 1 -- SHOW : -n 1 b", "", "0 : -n 1 b"},
		{"A=0", "-env A -env B=2 --env A -n 1 SHOW", "$A $B", "0 0 2"},
		{"", "-host localhost --host localhost:2 SHOW", "", "0; 1; 2"},
		{"", "-ppn 1 -n 2 --oversubscribe --allow-run-as-root -genvall SHOW", "", "0; 1"},
		{"", "-l --map-by ppr:2:node --bind-to none SHOW", "", "[0] 0; [1] 1"},
		{"", "-l=false --oversubscribe=true -env=A=1 -n 1 SHOW : --help=false -n 1 SHOW", "$A", "0 1; 1"},
		{"", "-n 2 SHOW", local, "0 0/2 0/2; 1 1/2 1/2"},
		{"SLURM_PROCID=0 SLURM_LOCALID=0", "-n 2 SHOW", local, "0 0/2 0/2 0 0; 1 1/2 1/2 1 1"},
	} {
		if got := runWords(t, c.words, c.show, strings.Fields(c.env)...); got.Code != 0 || inOneLine(got.Stdout) != c.want {
			t.Errorf("%s %s: %+v; want %s", c.env, c.words, got, c.want)
		}
	}
	if got := runWords(t, "-n 1 sleep 300", "", "MPIEXEC_TIMEOUT=0.1"); got.Code != 124 {
		t.Errorf("with MPIEXEC_TIMEOUT: %+v", got)
	}
}

func TestPlansOfOtherLaunchers(t *testing.T) {
	t.Parallel()
	for words, want := range map[string]string{
		"-H a:4,b:4 -n 2 --map-by node x":       "a 1 0 ssh b 1 1 ssh",
		"-H a:4 -n 3 --map-by node x":           "a 3 0-2 ssh",
		"-H a -H b -npernode 2 x":               "a 2 0-1 ssh b 2 2-3 ssh",
		"-H a:2,b:2 -n 1 x : -n 3 y":            `a 2 0-1 ssh b 2 2-3 ssh APPNUM COUNT RANKS PROGRAM 0 1 0 "x" 1 3 1-3 "y"`,
		"-H b -n 1 x : -H b,a:2 -n 3 y":         `b 2 0-1 ssh a 2 2-3 ssh APPNUM COUNT RANKS PROGRAM 0 1 0 "x" 1 3 1-3 "y"`,
		"-H a --map-by socket --rank-by core x": "a 1 0 ssh",
		"-H a --map-by slot --bind-to core x":   "a 1 0 ssh",
		"-H a:4,b -n 1 x : -ppn 2 -n 3 y":       `a 2 0-1 ssh b 2 2-3 ssh APPNUM COUNT RANKS PROGRAM 0 1 0 "x" 1 3 1-3 "y"`,
		"-H a,b -N 2 -n 1 x : -N 2 -n 3 y":      `a 2 0-1 ssh b 2 2-3 ssh APPNUM COUNT RANKS PROGRAM 0 1 0 "x" 1 3 1-3 "y"`,
	} {
		if got := runWords(t, "--dry-run "+words, ""); strings.Join(strings.Fields(got.Stdout), " ") != "HOST COUNT RANKS VIA "+want {
			t.Errorf("%s: %+v", words, got)
		}
	}
}

func TestHelpAndVersionWorkAfterAColon(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--help", "-h", "--version"} {
		want := runWords(t, flag, "")
		if want.Code != 0 || want.Stdout == "" {
			t.Fatalf("%s: %+v", flag, want)
		}
		expect(t, runWords(t, "-n 1 SHOW : "+flag+" -n 1 SHOW", ""), want)
		expect(t, runWords(t, "-n 1 SHOW : "+flag, ""), want)
	}
}

func TestWhatWouldRunAnotherJobIsRefused(t *testing.T) {
	t.Parallel()
	for words, want := range map[string]string{
		"-n 1 SHOW : SHOW":                         "put -- before the program",
		"-n 1 SHOW :":                              `no program follows ":"`,
		"-n 1 SHOW : -n 0 SHOW":                    "-n is 0",
		"-n 1 SHOW : -H a -n 1 SHOW":               "give --hosts for each program",
		"-H a -n 1 x : -H b -n 1 x : -H a -n 1 x":  "would not be consecutive",
		"-f a -machinefile b SHOW":                 "one --hostfile",
		"-H a,b -n 4 --map-by node SHOW":           "--ranks-per-node",
		"-n 1 --map-by ppr:1:socket SHOW":          "--ranks-per-node",
		"-n 1 --map-by slot:PE=4 SHOW":             "--bind core",
		"-n 1 --map-by socket --bind-to core SHOW": "leave out --map-by socket",
		"-n 1 --bind-to numa SHOW":                 "--bind core",
		"-n 1 -mca pml ob1 SHOW":                   "configures Open MPI",
		"-n 1 --mca btl_tcp_if_exclude lo SHOW":    "--interface",
		"-n 1 -outfile-pattern out.%r SHOW":        "--output-dir",
		"-n 1 -genvnone SHOW":                      "env -i",
		"-n 1 -hostz a SHOW":                       "unknown flag -hostz",
		"-n 1 -genv":                               "-genv lacks a value",
		"-n 1 --mca=pml SHOW":                      "needs 2 values",
		"-n 1 --oversubscribe=false SHOW":          "cannot turn it off",
		"-n 1 --bynode=false SHOW":                 "cannot turn it off",
		"-ppn 1 -n 1 SHOW : -N 2 -n 1 SHOW":        "hold for the whole job",
		"-byslot -n 1 SHOW : -bynode -n 1 SHOW":    "hold for the whole job",
		"-bynode -n 1 x : --map-by slot -n 1 x":    "hold for the whole job",
	} {
		if got := runWords(t, words, ""); got.Code != 2 || got.Stdout != "" || !strings.Contains(got.Stderr, want) {
			t.Errorf("%s: %+v; want %q", words, got, want)
		}
	}
}
