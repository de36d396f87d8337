package win_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
	"github.com/onecopy-hpc/onecopy/comm/commtest"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/win"
)

// freshName returns a ShmOpen name, of which the test must leave no file.
func freshName(t *testing.T) (name, path string) {
	name = "onecopy-test-" + rand.Text()
	path = "/dev/shm/" + name
	t.Cleanup(func() {
		if left, _ := filepath.Glob(path + "*"); left != nil {
			t.Errorf("%v are left", left)
		}
	})
	return name, path
}

func wantContents(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func TestFileOfATableAppearsFilledAndReadOnly(t *testing.T) {
	name, path := freshName(t)
	table, err := win.LoadNamed(t.Context(), name, func(_ context.Context, alloc win.Alloc[byte]) error {
		data, err := alloc(4)
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("while the table loads, looking for its file gives %v", err)
		}
		copy(data, "full")
		return err
	}, win.ShmOpen(name))
	if err != nil {
		t.Fatal(err)
	}
	defer table.Close()
	wantContents(t, table.Path(), "full")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o400 {
		t.Errorf("the file is %v, %v", info, err)
	}
	reader, err := shm.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	if _, err := reader.Map(shm.ReadWrite); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("mapping the file for writing gave %v", err)
	}

	_, err = win.LoadNamed(t.Context(), name+"-rival", func(_ context.Context, alloc win.Alloc[byte]) error {
		_, err := alloc(4)
		if err == nil {
			t.Error("a table whose name is taken would be filled in vain")
		}
		return err
	}, win.ShmOpen(name))
	if !errors.Is(err, fs.ErrExist) {
		t.Errorf("taking the name gave %v", err)
	}
}

func TestTableKeepsItsNameWhileAnySimulatedNodeHoldsIt(t *testing.T) {
	const nodes = 3
	name, path := freshName(t)
	commtest.Job{Ranks: 2 * nodes, Nodes: nodes}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		for lastHolder := range world.Size() {
			table, err := win.LoadOnce(ctx, world, 4, func(data []byte) error { copy(data, "full"); return nil }, win.ShmOpen(name))
			if err != nil {
				return err
			}
			if world.Rank() != lastHolder {
				err = table.Close()
			}
			err = errors.Join(err, world.Barrier(ctx))
			if world.Rank() == lastHolder {
				wantContents(t, path, "full")
				wantContents(t, table.Path(), "full")
			}
			if err := errors.Join(err, table.Close()); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestEachSimulatedNodeGetsAFileForItsWindow(t *testing.T) {
	name, path := freshName(t)
	commtest.Job{Ranks: 3, Nodes: 3}.Run(t, func(ctx context.Context, world *comm.Comm) error {
		node, err := world.SplitShared(ctx)
		if err != nil {
			return err
		}
		digit := fmt.Sprint(world.Rank())
		for _, asked := range []string{name, name + digit} {
			w, err := win.AllocateShared[byte](ctx, node, 1, win.ShmOpen(asked))
			if err != nil {
				return err
			}
			defer w.Close()
			copy(w.Local(), digit)
			if err := world.Barrier(ctx); err != nil {
				return err
			}
			wantContents(t, w.Path(), digit)
			if _, err := win.AllocateShared[byte](ctx, node, 1, win.ShmOpen(asked)); !errors.Is(err, fs.ErrExist) {
				t.Errorf("asking twice on one node gave %v", err)
			}
		}
		wantContents(t, path+digit, digit)
		return world.Barrier(ctx)
	})
}

func TestNameHeldByAnotherJobIsAnErrorOnSimulatedNodes(t *testing.T) {
	name, _ := freshName(t)
	job := commtest.Job{Ranks: 2, Nodes: 2}
	load := func(ctx context.Context, world *comm.Comm) (*win.Table[byte], error) {
		return win.LoadOnce(ctx, world, 1, func([]byte) error { return nil }, win.ShmOpen(name))
	}
	job.Run(t, func(ctx context.Context, world *comm.Comm) error {
		table, err := load(ctx, world)
		if err != nil {
			return err
		}
		defer table.Close()
		if world.Rank() == 0 {
			job.Errors(ctx, func(ctx context.Context, rival *comm.Comm) error {
				if _, err := load(ctx, rival); err == nil || !strings.Contains(err.Error(), "a running process holds it") {
					t.Errorf("the second job got %v", err)
				}
				return nil
			})
		}
		return world.Barrier(ctx)
	})
}
