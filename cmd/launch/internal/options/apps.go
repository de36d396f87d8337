package options

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
)

// App holds one program of the command line, and the values of the flags that apply only to it. MPI numbers a job's
// programs by appnum.
type App struct {
	Command          []string
	Ranks            int
	Hosts, Hostfiles []string
	Dir              string
	Env              []string // NAME or NAME=value
}

// placement holds the flags that map ranks to hosts. As in Hydra and Open MPI 4, they apply to the whole job, whichever
// program they precede.
type placement struct {
	ranksPerNode int
	mapBy        string
}

// AddApp adds the program that flags has just parsed, and resets the per-program flags for the next one.
func (o *Options) AddApp(flags *pflag.FlagSet) error {
	app := o.App
	app.Command = flags.Args()
	isBlank := func(value string) bool { return strings.TrimSpace(value) == "" }
	switch {
	case len(app.Command) == 0 && len(o.apps) > 0:
		return errors.New(`no program follows ":"; to give a program that word, put -- before the program`)
	case len(app.Command) == 0:
		return errors.New("no program to run")
	case flags.Changed("np") && (app.Ranks < 1 || app.Ranks > place.MaxRanks):
		return fmt.Errorf("-n is %d, but must be from 1 to %d", app.Ranks, place.MaxRanks)
	case slices.ContainsFunc(app.Hosts, isBlank):
		return errors.New("--hosts is empty")
	case slices.ContainsFunc(app.Hostfiles, isBlank):
		return errors.New("--hostfile is empty")
	case flags.Changed("wdir") && isBlank(app.Dir):
		return errors.New("--wdir is empty")
	case len(app.Hostfiles) > 1:
		return errors.New("give one --hostfile, not several")
	case app.Hosts != nil && app.Hostfiles != nil:
		return errors.New("give --hosts or --hostfile, not both")
	case o.earlier.ranksPerNode != 0 && o.earlier.ranksPerNode != o.Place.RanksPerNode, o.earlier.mapBy != "" && o.earlier.mapBy != o.MapBy:
		return errors.New("--ranks-per-node (-ppn, -N) and --map-by hold for the whole job, so programs cannot differ in them; " +
			"give each program its own --hosts with slots, as in --hosts a:2,b:2")
	}
	o.earlier = placement{o.Place.RanksPerNode, o.MapBy}
	o.apps = append(o.apps, app)
	o.App = App{}
	flags.Lookup("np").Changed, flags.Lookup("wdir").Changed = false, false
	return nil
}

func (a App) namesHosts() bool { return a.Hosts != nil || a.Hostfiles != nil }

// request returns the job-wide request r with the app's hosts and a number of ranks filled in.
func (a App) request(r place.Request, ranks int) place.Request {
	r.Ranks, r.Hosts, r.Hostfile = ranks, strings.Join(a.Hosts, ","), strings.Join(a.Hostfiles, "")
	return r
}

// plan places the ranks of all programs.
func (o Options) plan() (place.Plan, error) {
	total := 0
	for _, app := range o.apps {
		if app.Ranks == 0 && len(o.apps) > 1 {
			return nil, fmt.Errorf(`%q has no -n, which each program needs where ":" separates several; `+
				"to give a program that word, put -- before the program", app.Command[0])
		}
		total += app.Ranks
	}
	switch {
	case total > place.MaxRanks:
		return nil, fmt.Errorf("the programs have %d ranks, and a job has at most %d", total, place.MaxRanks)
	case slices.ContainsFunc(o.apps[1:], App.namesHosts):
		return o.planEach()
	}
	return o.makePlan(o.apps[0].request(o.Place, total))
}

// planEach places each program on its own hosts. Programs that are adjacent on the command line may share a host.
func (o Options) planEach() (plan place.Plan, err error) {
	first := 0
	for _, app := range o.apps {
		if !app.namesHosts() {
			return nil, fmt.Errorf("%q has no hosts; give --hosts for each program, or only before the first", app.Command[0])
		}
		part, err := o.makePlan(app.request(o.Place, app.Ranks))
		if err != nil {
			return nil, err
		}
		for _, node := range part {
			sameHost := func(other place.Node) bool {
				return other.Host == node.Host || other.Route == place.Local && node.Route == place.Local
			}
			switch earlier := slices.IndexFunc(plan, sameHost); {
			case earlier < 0:
				node.First = first
				plan = append(plan, node)
			case earlier == len(plan)-1:
				plan[earlier].Count += node.Count
			default:
				return nil, fmt.Errorf("the ranks on %s would not be consecutive; put its programs next to each other", node.Host)
			}
			first += node.Count
		}
	}
	return plan, nil
}

// makePlan is place.Make with support for Open MPI's --map-by node, which assigns ranks to hosts round-robin. It
// refuses that policy if a host's ranks would not be consecutive.
func (o Options) makePlan(r place.Request) (place.Plan, error) {
	plan, err := place.Make(r)
	if err != nil || o.MapBy != "node" {
		return plan, err
	}
	r.Ranks, r.RanksPerNode = 0, 1
	oneEach, err := place.Make(r)
	switch {
	case err != nil || len(oneEach) == 1:
		return plan, err
	case plan.Size() <= len(oneEach):
		return oneEach[:plan.Size()], nil
	}
	return nil, fmt.Errorf("--map-by node would deal %d ranks to %d hosts in turn: %s", plan.Size(), len(oneEach), placeAdvice)
}
