package options

import (
	"errors"
	"fmt"
	"strings"
)

// foreignFlag is how launch takes a flag of Hydra's mpiexec or Open MPI's mpirun.
type foreignFlag struct {
	names  string // with spaces between them; each may have one dash or two
	values int
	// translate returns the flags of launch that do the same, or says what to write instead.
	translate func(values []string) ([]string, error)
}

func as(flag string) func([]string) ([]string, error) {
	return func(values []string) ([]string, error) { return append([]string{flag}, values...), nil }
}

func asSetting(flag string) func([]string) ([]string, error) {
	return func(values []string) ([]string, error) { return []string{flag, strings.Join(values, "=")}, nil }
}

func refuse(advice string) func([]string) ([]string, error) {
	return func([]string) ([]string, error) { return nil, errors.New(advice) }
}

// always is for a flag that asks for what launch does anyway.
func always([]string) ([]string, error) { return nil, nil }

const (
	bindAdvice  = "use --bind core for an equal share of the cores, --bind one-core, or --bind none"
	placeAdvice = "use --hosts and --ranks-per-node; a host's ranks are consecutive"
)

// foreignFlags needs no entry for a flag that launch has under the same name, such as -np, -hostfile or -wdir.
var foreignFlags = []foreignFlag{
	{"n c", 1, as("--np")},
	{"H host hostlist", 1, as("--hosts")},
	{"machinefile machinesfile default-hostfile", 1, as("--hostfile")},
	{"ppn perhost N npernode", 1, as("--ranks-per-node")},
	{"pernode", 0, as("--ranks-per-node=1")},
	{"x", 1, as("--env")},
	{"env", 2, asSetting("--env")},
	{"genv", 2, asSetting("--genv")},
	{"wd gwdir", 1, as("--wdir")},
	{"l prepend-rank", 0, as("--tag-output")},
	{"iface", 1, as("--interface")},
	{"launcher-exec bootstrap-exec", 1, as("--ssh")},
	{"disable-auto-cleanup enable-recovery", 0, as("--keep-going")},
	{"byslot bycore", 0, always},
	{"bynode", 0, as("--map-by=node")},
	{"bind-to-none", 0, as("--bind=none")},
	{"bind-to-core", 0, as("--bind=one-core")},
	{"genvall envall oversubscribe allow-run-as-root use-hwthread-cpus q quiet disable-x", 0, always},
	{"map-by", 1, mapBy},
	{"bind-to", 1, oneOf(bindAdvice, map[string]string{"none": "--bind=none", "core": "--bind=one-core", "core:overload-allowed": "--bind=one-core"})},
	{"rank-by", 1, oneOf(placeAdvice, map[string]string{"slot": "", "core": "", "fill": ""})},
	{"launcher bootstrap", 1, oneOf("hosts are reached by srun or --ssh", map[string]string{"ssh": "--only-ssh", "slurm": ""})},
	{"output", 1, oneOf("use --tag-output or --output-dir", map[string]string{"tag": "--tag-output", "rank": "--tag-output"})},
	{"mca gmca prtemca pmixmca", 2, mca},

	{"genvlist genvnone envlist envnone", 0, refuse("ranks get all variables, so leave it out, or run the program under env -i")},
	{"configfile app", 0, refuse("put the programs on the command line, with \" : \" between them")},
	{"outfile-pattern errfile-pattern outfile errfile output-filename output-directory", 0, refuse("use --output-dir")},
	{"prepend-pattern timestamp-output xml", 0, refuse("use --tag-output")},
	{"merge-stderr-to-stdout", 0, refuse("redirect with 2>&1")},
	{"display display-map display-allocation report-bindings do-not-launch", 0, refuse("leave it out; --dry-run shows where ranks would run")},
	{"rankfile rf npersocket nolocal skip-launch-node order-nodes", 0, refuse(placeAdvice)},
	{"nooversubscribe", 0, refuse("give max_slots in a --hostfile")},
	{"cpu-set cpu-list cpus-per-proc cpus-per-rank bind-to-socket bysocket membind binding", 0, refuse(bindAdvice)},
	{"path prefix", 0, refuse("set the variables with --env, as in --env PATH")},
	{"preload-binary preload-files", 0, refuse("copy the files first; every host needs them at the same paths")},
	{"stdin", 0, refuse("leave it out; rank 0 reads the standard input")},
	{"verbose print-all-exitcodes enable-x xterm usize pmi-port gpus-per-proc rmk demux", 0, refuse("launch has nothing like it, so leave it out")},
}

// oneOf translates a flag by its value. A value that maps to "" asks for what launch does anyway.
func oneOf(advice string, flags map[string]string) func([]string) ([]string, error) {
	return func(values []string) ([]string, error) {
		flag, known := flags[strings.ToLower(values[0])]
		if !known {
			return nil, errors.New(advice)
		}
		return strings.Fields(flag), nil
	}
}

// mapBy leaves to Resolve the policies whose effect depends on the hosts or the binding.
func mapBy(values []string) ([]string, error) {
	parts := strings.Split(strings.TrimSuffix(strings.ToLower(values[0]), ":oversubscribe"), ":")
	switch policy := parts[0]; {
	case strings.Contains(strings.ToLower(values[0]), "pe="):
		return nil, fmt.Errorf("for the number of ranks %s; for their cores %s", placeAdvice, bindAdvice)
	case len(parts) == 3 && policy == "ppr" && parts[2] == "node":
		return []string{"--ranks-per-node", parts[1]}, nil
	case len(parts) > 1:
	case policy == "" || policy == "slot" || policy == "core" || policy == "hwthread":
		return nil, nil
	case policy == "node" || policy == "socket" || policy == "package" || policy == "numa" || policy == "l3cache":
		return []string{"--map-by", policy}, nil
	}
	return nil, errors.New(placeAdvice)
}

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
