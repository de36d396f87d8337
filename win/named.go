package win

import (
	"context"
	"errors"
	"fmt"
	"os"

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

func loadNamed[T any](ctx context.Context, name string, load func(context.Context, Alloc[T]) error, opts []Option) (table *Table[T], err error) {
	o, err := applyOptions(forTable, opts, group.Node{})
	if err := errors.Join(err, elem.Check[T]()); err != nil {
		return nil, err
	}
	type tableNote struct {
		Path string
		Info tableInfo
	}
	server, err := joinByName[T](ctx, name, namedKind[tableNote]{
		label: tableLabel, files: 1, serve: fdpass.Serve,
		create: func(label string) (tableNote, []*os.File, error) {
			table, err = runLoader(ctx, label, load, 1, o)
			if err != nil {
				return tableNote{}, nil, err
			}
			return tableNote{table.Path(), table.info}, []*os.File{table.memory.segment.File()}, nil
		},
		attach: func(note tableNote, files []*os.File) ([]*os.File, error) {
			segment, err := shm.FromFile(files[0], note.Path)
			if err == nil {
				table, err = mapTable[T](segment, note.Info, o)
			}
			return files, err
		},
	})
	if err != nil {
		return nil, err
	}
	table.server = server
	return table, nil
}
