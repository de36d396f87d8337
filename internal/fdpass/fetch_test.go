package fdpass

import (
	"context"
	"crypto/rand"
	"errors"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestClientWaitsForRoomInAFullBacklog(t *testing.T) {
	address := rand.Text()
	listener, err := Listen(address)
	if err != nil {
		t.Fatal(err)
	}
	if err := Control(listener, func(fd int) error { return unix.Listen(fd, 0) }); err != nil {
		t.Fatal(err)
	}
	// The first client fills the backlog, even though it gives up. The second cannot connect.
	for client := range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		_, _, err := Fetch(ctx, address, 1)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("client %d got %v", client, err)
		}
	}
	server := Serve(listener, []byte("note"), listener)
	defer server.Close()
	note, files, err := Fetch(t.Context(), address, 1)
	CloseAll(files)
	if string(note) != "note" || err != nil {
		t.Errorf("got %q, %v", note, err)
	}
}
