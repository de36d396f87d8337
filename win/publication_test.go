package win

import (
	"context"
	"crypto/rand"
	"errors"
	"syscall"
	"testing"
	"time"
)

// A kill cannot be timed to fall between two system calls, so this test leaves what such a kill would.
func TestAnImageThatADeadReplacerLeftIsFreedAndNeverSeen(t *testing.T) {
	live, err := Follow(t.Context(), rand.Text(), func(context.Context, *Arena) (int, error) { return 7, nil })
	if err != nil {
		t.Fatal(err)
	}
	defer live.Close()
	p := live.publication
	other := mailboxOf(p.generation() + 1)
	if err := p.mailboxes.Post(other, []byte("never published"), p.memory.segment.File()); err != nil {
		t.Fatal(err)
	}
	p.control.publishing.Store(1)
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		_, file, err := p.mailboxes.Peek(other)
		_ = file.Close()
		value, release := live.Acquire()
		release()
		if value != 7 || time.Since(start) > time.Minute {
			t.Fatalf("the value is %d, and the other mailbox gives %v", value, err)
		}
		if errors.Is(err, syscall.EAGAIN) {
			return
		}
	}
}
