package options

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/onecopy-hpc/onecopy/cmd/launch/internal/place"
)

// App holds a program, and the values of the flags that apply to it alone. MPI numbers them by appnum.
type App struct {
	Command          []string
	Ranks            int
	Hosts, Hostfiles []string
	Dir              string
	Env              []string // NAME or NAME=value
}

// TakeApp ends the part of the command line that flags has just parsed, and makes it ready for the next.
func (o *Options) TakeApp(flags *pflag.FlagSet) error {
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
	}
	o.apps, o.App = append(o.apps, app), App{}
	flags.Lookup("np").Changed, flags.Lookup("wdir").Changed = false, false
	return nil
}

func (a App) namesHosts() bool { return a.Hosts != nil || a.Hostfiles != nil }

// request adds the app's hosts to what holds for the whole job.
func (a App) request(r place.Request, ranks int) place.Request {
	r.Ranks, r.Hosts, r.Hostfile = ranks, strings.Join(a.Hosts, ","), strings.Join(a.Hostfiles, "")
	return r
}

// plan places the ranks of all programs, and returns how many each has.
func (o Options) plan() (plan place.Plan, sizes []int, err error) {
	if len(o.apps) == 1 {
		plan, err = o.makePlan(o.apps[0].request(o.Place, o.apps[0].Ranks))
		if err != nil {
			return nil, nil, err
		}
		return plan, []int{plan.Size()}, nil
	}
	total := 0
	for _, app := range o.apps {
		if app.Ranks == 0 {
			return nil, nil, fmt.Errorf(`%q has no -n, which each program needs where ":" separates several; `+
				"to give a program that word, put -- before the program", app.Command[0])
		}
		total, sizes = total+app.Ranks, append(sizes, app.Ranks)
	}
	switch {
	case total > place.MaxRanks:
		err = fmt.Errorf("the programs have %d ranks, and a job has at most %d", total, place.MaxRanks)
	case slices.ContainsFunc(o.apps[1:], App.namesHosts):
		plan, err = o.planEach()
	default:
		plan, err = o.makePlan(o.apps[0].request(o.Place, total))
	}
	return plan, sizes, err
}

// planEach places each program on hosts of its own. Neighbours on the command line may have one in common.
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

// makePlan is place.Make, with Open MPI's --map-by node where that leaves each host's ranks consecutive.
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
