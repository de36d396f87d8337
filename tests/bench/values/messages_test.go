package values

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"math"
	"net"
	"net/rpc"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/tests/internal/harness"
)

// BenchmarkMessages times SendValue and RecvValue between two processes of one node.
func BenchmarkMessages(b *testing.B) {
	for _, name := range []string{"small", "numbers", "strings", "map", "records", "json", "pointers"} {
		b.Run(name, func(b *testing.B) {
			var t timings
			output := harness.Succeed(b, harness.Launch(b, 2, harness.Program("messages", name))).Stdout
			harness.Check(b, json.NewDecoder(strings.NewReader(output)).Decode(&t))
			report(b, t.What, t.Steps, t.Target, t.Own, t.Other)
		})
	}
}

// timings are what rank 0 prints.
type timings struct {
	What       string
	Steps      int
	Target     float64
	Own, Other []time.Duration
}

// measure runs two ways of doing the same in turns. Both ranks call it.
func (t timings) measure(ctx context.Context, world *comm.Comm, own, other func() error) (err error) {
	timed := func(step func() error) time.Duration {
		runtime.GC()
		err = errors.Join(err, world.Barrier(ctx))
		return timeOf(func() {
			for i := 0; i < t.Steps && err == nil; i++ {
				err = step()
			}
			err = errors.Join(err, world.Barrier(ctx))
		})
	}
	for range 5 {
		t.Own, t.Other = append(t.Own, timed(own)), append(t.Other, timed(other))
	}
	if err != nil || world.Rank() != 0 {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(t)
}

func messages(args []string) error {
	return comm.Run(func(ctx context.Context, world *comm.Comm) error {
		const million = 1_000_000
		t := timings{Steps: 1, Target: asFast}
		switch args[0] {
		case "numbers":
			type field struct {
				Name string
				Data []float64
			}
			t.What = "10 million float64s in a struct"
			return againstGob(ctx, world, t, field{"u", listOf(10*million, func(i int) float64 { return 1 / float64(i+3) })})
		case "strings":
			t.What = "a million strings"
			return againstGob(ctx, world, t, listOf(million, nameOf))
		case "map":
			t.What = "a map of a million entries"
			return againstGob(ctx, world, t, newIndex(million).ByName)
		case "records":
			t.What = "a million records"
			return againstGob(ctx, world, t, newIndex(million).Genes)
		case "json":
			gob.Register(map[string]any{})
			gob.Register([]any{})
			t.What = "100,000 objects of JSON"
			return againstGob(ctx, world, t, listOf(million/10, func(i int) any {
				return map[string]any{"name": nameOf(i), "score": float64(i), "seen": true, "tags": []any{"a", "b"}}
			}))
		case "pointers":
			// This has no target, since gob does not look for pointers that are the same.
			t.What, t.Target = "a million pointers to records", math.MaxFloat64
			return againstGob(ctx, world, t, listOf(million, func(i int) *gene { return &gene{Name: nameOf(i)} }))
		}
		return againstRPC(ctx, world)
	})
}

func listOf[T any](n int, element func(int) T) []T {
	list := make([]T, n)
	for i := range list {
		list[i] = element(i)
	}
	return list
}

// againstGob compares one message with gob's encoding, Send, RecvNew and gob's decoding.
func againstGob[T any](ctx context.Context, world *comm.Comm, t timings, v T) error {
	own := func() error {
		if world.Rank() == 0 {
			return comm.SendValue(ctx, world, v, 1, 0)
		}
		_, _, err := comm.RecvValue[T](ctx, world, 0, 0)
		return err
	}
	other := func() error {
		if world.Rank() == 0 {
			var encoded bytes.Buffer
			err := gob.NewEncoder(&encoded).Encode(v)
			return errors.Join(err, comm.Send(ctx, world, encoded.Bytes(), 1, 0))
		}
		encoded, _, err := comm.RecvNew[byte](ctx, world, 0, 0)
		return errors.Join(err, gob.NewDecoder(bytes.NewReader(encoded)).Decode(new(T)))
	}
	t.What += ", against gob"
	return t.measure(ctx, world, own, other)
}

// Task is the small struct. Package rpc needs it and Echo exported.
type Task struct {
	ID     int
	Name   string
	Params []float64
}

type Echo struct{}

func (Echo) Call(task Task, reply *Task) error {
	*reply = task
	return nil
}

// againstRPC compares a round trip with a call of net/rpc, which rank 1 serves on loopback.
func againstRPC(ctx context.Context, world *comm.Comm) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := rpc.Register(Echo{}); err != nil {
		return err
	}
	go func() {
		if conn, err := listener.Accept(); err == nil {
			rpc.ServeConn(conn)
		}
	}()
	address, err := comm.BcastValue(ctx, world, listener.Addr().String(), 1)
	if err != nil {
		return err
	}
	t := timings{What: "a round trip of a small struct, against net/rpc", Steps: 10_000, Target: 0.1}
	if world.Rank() == 1 {
		return t.measure(ctx, world, func() error {
			task, _, err := comm.RecvValue[Task](ctx, world, 0, 0)
			return errors.Join(err, comm.SendValue(ctx, world, task, 0, 0))
		}, func() error { return nil })
	}
	client, err := rpc.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer client.Close()
	task := Task{7, "relax the mesh", []float64{0.5, 1e-6, 3}}
	return t.measure(ctx, world, func() error {
		sendErr := comm.SendValue(ctx, world, task, 1, 0)
		_, _, err := comm.RecvValue[Task](ctx, world, 1, 0)
		return errors.Join(sendErr, err)
	}, func() error { return client.Call("Echo.Call", task, new(Task)) })
}
