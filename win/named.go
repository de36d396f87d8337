package win

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"syscall"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/shm"
)

// LoadNamed is [Load] for unrelated processes of one user, with no launcher. The first process to arrive runs load, and
// the others sleep until it is done. If it fails or dies, one of the others runs its own load instead. If the loader,
// or every process that holds the table, stays stopped for 5 s, as by Ctrl-Z or a debugger, LoadNamed fails with an
// error that names the process. If ctx ends first, the error also names the process.
//
// The name exists exactly as long as some process holds the table, whether or not that is the loader. Nothing checks
// that the data is still current, so put a version or a file's modification time in the name. The loader's options
// apply. Asking for another element type than the loader's is an error.
func LoadNamed[T any](ctx context.Context, name string, load func(context.Context, Alloc[T]) error, opts ...Option) (*Table[T], error) {
	table, err := loadNamed(ctx, name, guardLoader(nil, nil, load), opts)
	if err != nil {
		return nil, fmt.Errorf("loading table %q: %w", name, err)
	}
	return table, nil
}

// tableNote is what a holder of the table sends to a new process, with the descriptors of the segment and the listener.
type tableNote struct {
	TypeID   uint64
	TypeName string
	Path     string
	Shape    tableInfo
}

// loadNamed elects the loader by binding an abstract socket address, which the kernel gives to one process only. Every
// process that gets the table also gets that listener, keeps it open, and answers on it.
func loadNamed[T any](ctx context.Context, name string, load func(context.Context, Alloc[T]) error, opts []Option) (*Table[T], error) {
	o, err := applyOptions(opts, group.Node{})
	if err := errors.Join(err, elem.Check[T]()); err != nil {
		return nil, err
	}
	if name == "" {
		return nil, errors.New("the name is empty")
	}
	address := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %s", os.Geteuid(), name)))
	var backoff fdpass.Backoff
	for ctx.Err() == nil {
		var table *Table[T]
		listener, err := fdpass.Listen(address)
		switch {
		case err == nil:
			return loadAndServe(ctx, listener, name, load, o)
		case errors.Is(err, syscall.EADDRINUSE):
			table, err = fetchAndServe[T](ctx, address, o)
		}
		if !errors.Is(err, fdpass.ErrGone) {
			return table, err
		}
		_ = backoff.Sleep(ctx) // the loop's condition reports an ended ctx
	}
	return nil, ctx.Err()
}

// loadAndServe runs the loader. Meanwhile the other processes wait in the listener's backlog. If the loader fails,
// closing the listener wakes them, and they hold a new election.
func loadAndServe[T any](ctx context.Context, listener *os.File, name string, load func(context.Context, Alloc[T]) error, o options) (table *Table[T], err error) {
	defer func() {
		if table == nil {
			_ = listener.Close()
		}
	}()
	table, err = runLoader(ctx, tableLabel+":"+name, load, 1, o)
	if err != nil {
		return nil, err
	}
	typeName := fmt.Sprintf("%.200s", reflect.TypeFor[T]())
	note, _ := json.Marshal(tableNote{typeID[T](), typeName, table.Path(), table.info}) // plain fields cannot fail
	table.serve(listener, note)
	return table, nil
}

// fetchAndServe gets the table from a process that holds it or is loading it, and then serves it too.
func fetchAndServe[T any](ctx context.Context, address string, o options) (table *Table[T], err error) {
	note, files, err := fdpass.FetchUnlessStopped(ctx, address, 2)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			fdpass.CloseAll(files)
		}
	}()
	var received tableNote
	if err := json.Unmarshal(note, &received); err != nil {
		return nil, fmt.Errorf("reading its holder's answer: %w", err)
	}
	if received.TypeID != typeID[T]() {
		return nil, fmt.Errorf("it was loaded with elements of type %q, which is not this program's %q; use that type or another name",
			received.TypeName, reflect.TypeFor[T]())
	}
	segment, err := shm.FromFile(files[0], received.Path)
	if err != nil {
		return nil, err
	}
	table, err = mapTable[T](segment, received.Shape, o)
	if err != nil {
		return nil, err
	}
	table.serve(files[1], note)
	return table, nil
}

func (t *Table[T]) serve(listener *os.File, note []byte) {
	t.server = fdpass.Serve(listener, note, t.memory.segment.File(), listener)
}
