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

	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// namedKind is one of the things that unrelated processes find by a name: a table, a shared value or a live value. Each kind has
// names of its own. A holder sends a new process a Note and some files.
type namedKind[Note any] struct {
	label string
	files int
	serve func(listener *os.File, note []byte, files ...*os.File) *fdpass.Server
	// create makes the thing, with a label for its memory. The files that it returns stay open for as long as the thing is served.
	create func(label string) (Note, []*os.File, error)
	// attach takes over the files from a holder. It returns those to serve, as create does.
	attach func(Note, []*os.File) ([]*os.File, error)
}

// typedNote is a Note with the type for which it was made.
type typedNote[Note any] struct {
	Format   int // image.FormatVersion
	TypeID   uint64
	TypeName string
	Note     Note
}

// joinByName creates the thing that has a name, or attaches to it. The caller then serves it, until it closes the server.
//
// The process that creates it is elected by binding an abstract socket address, which the kernel gives to one process only. Every
// process that attaches also gets that listener, keeps it open, and answers on it.
func joinByName[T, Note any](ctx context.Context, name string, kind namedKind[Note]) (*fdpass.Server, error) {
	if name == "" {
		return nil, errors.New("the name is empty")
	}
	address := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %s %s", os.Geteuid(), kind.label, name)))
	listener, note, files, err := bindOrFetch(ctx, address, kind.files+1)
	if err != nil {
		return nil, err
	}
	var server *fdpass.Server
	defer func() {
		if server == nil {
			_ = listener.Close() // the processes that wait in its backlog then hold a new election
		}
	}()
	own := typedNote[Note]{Format: image.FormatVersion, TypeID: typeID[T](), TypeName: fmt.Sprintf("%.200s", reflect.TypeFor[T]())}
	if files == nil {
		own.Note, files, err = kind.create(kind.label + ":" + name)
		note, _ = json.Marshal(own) // plain fields cannot fail
	} else {
		listener = files[kind.files]
		files, err = kind.checkAndAttach(own, note, files[:kind.files])
	}
	if err != nil {
		return nil, err
	}
	server = kind.serve(listener, note, append(files, listener)...)
	return server, nil
}

// bindOrFetch returns either the listener of an address that was free, or the answer of the process that has it.
func bindOrFetch(ctx context.Context, address string, count int) (listener *os.File, note []byte, files []*os.File, err error) {
	var backoff fdpass.Backoff
	for ctx.Err() == nil {
		listener, err = fdpass.Listen(address)
		if errors.Is(err, syscall.EADDRINUSE) {
			note, files, err = fdpass.FetchUnlessStopped(ctx, address, count)
		}
		if !errors.Is(err, fdpass.ErrGone) {
			return listener, note, files, err
		}
		_ = backoff.Sleep(ctx) // the loop's condition reports an ended ctx
	}
	return nil, nil, nil, ctx.Err()
}

func (kind namedKind[Note]) checkAndAttach(own typedNote[Note], note []byte, files []*os.File) ([]*os.File, error) {
	var received typedNote[Note]
	err := json.Unmarshal(note, &received)
	switch {
	case err != nil:
		err = fmt.Errorf("reading its holder's answer: %w", err)
	case received.Format != own.Format:
		err = errors.New("it was made by a program with another version of onecopy; use the same version or another name")
	case received.TypeID != own.TypeID && received.TypeName == own.TypeName:
		err = fmt.Errorf("it was made by a program whose type %q has other fields than this one's; use the same type or another name", own.TypeName)
	case received.TypeID != own.TypeID:
		err = fmt.Errorf("it was made with the type %q, which is not this program's %q; use that type or another name", received.TypeName, own.TypeName)
	default:
		return kind.attach(received.Note, files)
	}
	fdpass.CloseAll(files)
	return nil, err
}
