package win

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"os"
	"sync/atomic"

	"github.com/onecopy-hpc/onecopy/internal/elem"
	"github.com/onecopy-hpc/onecopy/internal/fdpass"
	"github.com/onecopy-hpc/onecopy/shm"
	"github.com/onecopy-hpc/onecopy/win/internal/image"
)

// publication is what all followers of a name share, and through which they get its latest image. No follower has a special role,
// and none waits for another to take an image, so any of them may be stopped or die at any point.
//
// Each value has a generation, which counts up. The image of generation g lies in mailbox g%2. To replace it, a process:
//
//  1. binds lockAddress, which the kernel frees if the process dies;
//  2. posts the new image in the other mailbox;
//  3. stores g+1 in control.generation, which is the moment of the replacement;
//  4. empties the old mailbox.
//
// Whenever the lock is free, the other mailbox holds nothing that is needed.
type publication struct {
	lockAddress string
	mailboxes   fdpass.Mailboxes
	memory      memory
	control     *publicationControl
	users       atomic.Int32 // of memory: the Live, and its versions
}

// publicationControl is all of a publication's shared memory. The holder of the lock writes it, and all followers read it.
type publicationControl struct {
	generation atomic.Uint64
	publishing atomic.Uint64 // 1 from before step 2 until after step 4
}

// posting is the note with an image in a mailbox.
type posting struct {
	Generation uint64
	Header     image.Header
}

const (
	firstGeneration  = 1
	publicationFiles = 3
)

func (p *publication) files() []*os.File {
	return []*os.File{p.memory.segment.File(), p.mailboxes[0], p.mailboxes[1]}
}

func newPublication(lockAddress string, m memory, mailboxes fdpass.Mailboxes) *publication {
	p := &publication{lockAddress: lockAddress, mailboxes: mailboxes, memory: m, control: &elem.Slice[publicationControl](m.bytes)[0]}
	p.addUser()
	return p
}

func createPublication(ctx context.Context, label string, first *mappedImage) (*publication, error) {
	m, _, err := createReserved(ctx, label, elem.Size[publicationControl](), 1, options{})
	if err != nil {
		return nil, err
	}
	mailboxes, err := fdpass.NewMailboxes()
	if err != nil {
		_ = m.close()
		return nil, err
	}
	p := newPublication(rand.Text(), m, mailboxes)
	if err := p.publish(first); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// openPublication takes ownership of another follower's files, even if it fails.
func openPublication(lockAddress string, files []*os.File) (*publication, error) {
	var m memory
	segment, err := shm.FromFile(files[0], "")
	if err == nil {
		m, err = mapMemory(segment, shm.ReadWrite, options{})
	}
	if err != nil {
		fdpass.CloseAll(files[1:])
		return nil, err
	}
	return newPublication(lockAddress, m, fdpass.Mailboxes(files[1:])), nil
}

func (p *publication) generation() uint64 { return p.control.generation.Load() } // sync: generation

func mailboxOf(generation uint64) int { return int(generation % 2) }

// publish takes steps 2 to 4. The caller holds the lock, or is the only follower.
func (p *publication) publish(mapped *mappedImage) error {
	next := p.generation() + 1
	note, _ := binary.Append(nil, binary.NativeEndian, posting{next, mapped.header}) // its size is fixed
	p.emptyOtherMailbox()
	p.control.publishing.Store(1)
	defer p.emptyOtherMailbox()
	if err := p.mailboxes.Post(mailboxOf(next), note, mapped.file()); err != nil {
		return err
	}
	p.control.generation.Store(next) // sync: generation
	return nil
}

// emptyOtherMailbox is step 4. The caller holds the lock.
func (p *publication) emptyOtherMailbox() {
	_ = p.mailboxes.Empty(mailboxOf(p.generation() + 1)) // the socket is open, and the call does not wait
	p.control.publishing.Store(0)
}

// cleanUpAfterDeath frees the image that a process has left in the other mailbox, if it died between steps 2 and 4.
func (p *publication) cleanUpAfterDeath() {
	if p.control.publishing.Load() == 0 {
		return
	}
	if lock, err := fdpass.Listen(p.lockAddress); err == nil {
		defer lock.Close()
		p.emptyOtherMailbox()
	}
}

// latest returns the image of the latest generation. It returns that generation even with an error.
func (p *publication) latest() (generation uint64, _ image.Header, _ *os.File, _ error) {
	for {
		generation = p.generation()
		note, file, err := p.mailboxes.Peek(mailboxOf(generation))
		if p.generation() != generation { // the mailbox may have been emptied, or filled again
			_ = file.Close()
			continue
		}
		if err != nil {
			return generation, image.Header{}, nil, err
		}
		var posted posting
		_, _ = binary.Decode(note, binary.NativeEndian, &posted) // publish has written it
		return generation, posted.Header, file, nil
	}
}

func (p *publication) addUser() { p.users.Add(1) }

func (p *publication) removeUser() {
	if p.users.Add(-1) == 0 {
		_ = p.memory.close()
	}
}

// close lets go of the mailboxes and their images at once, and of the memory when its other users have gone.
func (p *publication) close() {
	fdpass.CloseAll(p.mailboxes[:])
	p.removeUser()
}
