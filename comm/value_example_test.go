package comm_test

import (
	"context"
	"fmt"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
)

func ExampleSendValue() {
	type Task struct {
		Files   []string
		Options map[string]any
	}
	commtest.Job{Ranks: 2}.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
		if world.Rank() == 0 {
			return comm.SendValue(ctx, world, Task{[]string{"a.fa", "b.fa"}, map[string]any{"k": 31}}, 1, 0)
		}
		task, _, err := comm.RecvValue[Task](ctx, world, 0, 0)
		fmt.Println(task, err)
		return err
	})
	// Output: {[a.fa b.fa] map[k:31]} <nil>
}

func ExampleBcastValue() {
	type Config struct {
		Input   string
		Timeout time.Duration
	}
	commtest.Job{Ranks: 3}.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
		var config Config
		if world.Rank() == 0 {
			config = Config{"mesh.h5", time.Minute}
		}
		config, err := comm.BcastValue(ctx, world, config, 0)
		if world.Rank() == 2 {
			fmt.Println(config, err)
		}
		return err
	})
	// Output: {mesh.h5 1m0s} <nil>
}

func ExampleGatherValues() {
	commtest.Job{Ranks: 3}.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
		names, err := comm.GatherValues(ctx, world, fmt.Sprint("part-", world.Rank()), 0)
		if world.Rank() == 0 {
			fmt.Println(names, err)
		}
		return err
	})
	// Output: [part-0 part-1 part-2] <nil>
}

func ExampleRegisterType() {
	type Stop struct{ Reason string }
	if err := comm.RegisterType[Stop](); err != nil {
		panic(err)
	}
	commtest.Job{Ranks: 2}.Errors(context.Background(), func(ctx context.Context, world *comm.Comm) error {
		commands, err := comm.AllgatherValues[any](ctx, world, Stop{"converged"})
		if world.Rank() == 0 {
			fmt.Printf("%T %v\n", commands[1], commands[1])
		}
		return err
	})
	// Output: comm_test.Stop {converged}
}
