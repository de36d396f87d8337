package options

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// foreignFlag describes how launch translates a flag of Hydra's mpiexec or Open MPI's mpirun.
type foreignFlag struct {
	names string // separated by spaces; each may be written with one dash or two
	// arity returns the number of values that the flag takes. Its argument is the rest of the command line, from the flag on.
	arity     func(args []string) int
	translate translator
}

func none([]string) int { return 0 }
func one([]string) int  { return 1 }
func two([]string) int  { return 2 }

// nameAndValue is the arity of a flag that is either launch's --env NAME[=VALUE] or Hydra's -env NAME VALUE.
func nameAndValue(args []string) int {
	isFlag := func(word string) bool {
		return strings.HasPrefix(word, "-") && strings.Trim(word, "-.0123456789") != ""
	}
	if args[0] == "--env" || len(args) < 3 || strings.Contains(args[1], "=") || isFlag(args[2]) {
		return 1
	}
	return 2
}

// translator returns the flags of launch that do the same as a foreign flag, or an error that says what to write instead.
// A flag of arity none still gets a value if it is written as --flag=value.
type translator func(values []string) ([]string, error)

// as translates a flag into one of launch's, with the same values.
func as(flag string) translator {
	return func(values []string) ([]string, error) {
		return []string{strings.Join(append([]string{flag}, values...), "=")}, nil
	}
}

// means translates a flag without values into fixed flags of launch, or into none if launch does that anyway.
// Such a flag has no opposite, so a value such as "=false" is refused.
func means(flags ...string) translator {
	return func(values []string) ([]string, error) {
		if isOn, _ := strconv.ParseBool(strings.Join(values, "")); len(values) > 0 && !isOn {
			return nil, errors.New("launch cannot turn it off, so leave it out")
		}
		return flags, nil
	}
}

func refuse(advice string) translator {
	return func([]string) ([]string, error) { return nil, errors.New(advice) }
}

const (
	bindAdvice  = "use --bind core for an equal share of the cores, --bind one-core, or --bind none"
	placeAdvice = "use --hosts and --ranks-per-node; a host's ranks are consecutive"
)

// foreignFlags lists the flags of other launchers. A flag that launch has under the same name, such as -np, -hostfile
// or -wdir, needs no entry.
var foreignFlags = []foreignFlag{
	{"n c", one, as("--np")},
	{"H host hostlist", one, as("--hosts")},
	{"machinefile machinesfile default-hostfile", one, as("--hostfile")},
	{"ppn perhost N npernode", one, as("--ranks-per-node")},
	{"pernode", none, means("--ranks-per-node=1")},
	{"x", one, as("--env")},
	{"env", nameAndValue, as("--env")},
	{"genv", nameAndValue, as("--genv")},
	{"wd gwdir", one, as("--wdir")},
	{"l prepend-rank", none, as("--tag-output")},
	{"iface", one, as("--interface")},
	{"launcher-exec bootstrap-exec", one, as("--ssh")},
	{"disable-auto-cleanup enable-recovery", none, as("--keep-going")},
	{"byslot bycore", none, means("--map-by=slot")},
	{"bynode", none, means("--map-by=node")},
	{"bind-to-none", none, means("--bind=none")},
	{"bind-to-core", none, means("--bind=one-core")},
	{"genvall envall oversubscribe allow-run-as-root use-hwthread-cpus q quiet disable-x", none, means()},
	{"map-by", one, mapBy},
	{"bind-to", one, oneOf(bindAdvice, map[string]string{"none": "--bind=none", "core": "--bind=one-core", "core:overload-allowed": "--bind=one-core"})},
	{"rank-by", one, oneOf(placeAdvice, map[string]string{"slot": "", "core": "", "fill": ""})},
	{"launcher bootstrap", one, oneOf("hosts are reached by srun or --ssh", map[string]string{"ssh": "--only-ssh", "slurm": ""})},
	{"output", one, oneOf("use --tag-output or --output-dir", map[string]string{"tag": "--tag-output", "rank": "--tag-output"})},
	{"mca gmca prtemca pmixmca", two, mca},

	{"genvlist genvnone envlist envnone", none, refuse("ranks get all variables, so leave it out, or run the program under env -i")},
	{"configfile app", none, refuse("put the programs on the command line, with \" : \" between them")},
	{"outfile-pattern errfile-pattern outfile errfile output-filename output-directory", none, refuse("use --output-dir")},
	{"prepend-pattern timestamp-output xml", none, refuse("use --tag-output")},
	{"merge-stderr-to-stdout", none, refuse("redirect with 2>&1")},
	{"display display-map display-allocation report-bindings do-not-launch", none, refuse("leave it out; --dry-run shows where ranks would run")},
	{"rankfile rf npersocket nolocal skip-launch-node order-nodes", none, refuse(placeAdvice)},
	{"nooversubscribe", none, refuse("give max_slots in a --hostfile")},
	{"cpu-set cpu-list cpus-per-proc cpus-per-rank bind-to-socket bysocket membind binding", none, refuse(bindAdvice)},
	{"path prefix", none, refuse("set the variables with --env, as in --env PATH")},
	{"preload-binary preload-files", none, refuse("copy the files first; every host needs them at the same paths")},
	{"stdin", none, refuse("leave it out; rank 0 reads the standard input")},
	{"verbose print-all-exitcodes enable-x xterm usize pmi-port gpus-per-proc rmk demux", none, refuse("launch has nothing like it, so leave it out")},
}

// oneOf translates a flag by its value. A value that maps to "" asks for what launch does anyway.
func oneOf(advice string, flags map[string]string) translator {
	return func(values []string) ([]string, error) {
		flag, known := flags[strings.ToLower(values[0])]
		if !known {
			return nil, errors.New(advice)
		}
		return strings.Fields(flag), nil
	}
}

// mapBy translates Open MPI's --map-by. It passes a policy whose effect depends on the hosts or the binding to launch's
// hidden --map-by flag, which Resolve checks.
func mapBy(values []string) ([]string, error) {
	parts := strings.Split(strings.TrimSuffix(strings.ToLower(values[0]), ":oversubscribe"), ":")
	switch policy := parts[0]; {
	case strings.Contains(strings.ToLower(values[0]), "pe="):
		return nil, fmt.Errorf("for the number of ranks %s; for their cores %s", placeAdvice, bindAdvice)
	case len(parts) == 3 && policy == "ppr" && parts[2] == "node":
		return []string{"--ranks-per-node", parts[1]}, nil
	case len(parts) > 1: // launch supports no other modifier
	case policy == "":
		return nil, nil
	case policy == "slot" || policy == "core" || policy == "hwthread":
		return []string{"--map-by", "slot"}, nil
	case policy == "node" || policy == "socket" || policy == "package" || policy == "numa" || policy == "l3cache":
		return []string{"--map-by", policy}, nil
	}
	return nil, errors.New(placeAdvice)
}

// mca translates the few of Open MPI's MCA parameters that launch has an equivalent for.
func mca(values []string) ([]string, error) {
	switch values[0] {
	case "btl_tcp_if_include", "oob_tcp_if_include":
		if strings.Contains(values[1], ",") {
			return nil, errors.New("name one interface or subnet, with --interface")
		}
		return []string{"--interface", values[1]}, nil
	case "btl_tcp_if_exclude", "oob_tcp_if_exclude":
		return nil, errors.New("name the one to use, with --interface")
	case "plm_rsh_agent", "plm_ssh_agent":
		return []string{"--ssh", values[1]}, nil
	case "plm_rsh_args", "plm_ssh_args":
		return nil, fmt.Errorf("use --ssh %q", "ssh "+values[1])
	}
	return nil, errors.New("it configures Open MPI, which launch does not use, so leave it out")
}
