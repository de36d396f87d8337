package transport

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/transport/internal/tcplink"
)

// invitation is the file of a Rendezvous.
type invitation struct {
	Secret    []byte
	Node      string   // rank 0's
	Socket    string   // an abstract one, for the ranks on that node
	Addresses []string // for the others
}

const (
	invitationPrefix  = "onecopy-rendezvous-"
	maxInvitationSize = 64 * size.KiB
	// abandonedAfter is the age at which an invitation is taken to be that of a rank 0 that was killed.
	abandonedAfter = 7 * 24 * time.Hour
)

func (r *Rendezvous) path() string {
	return filepath.Join(r.meeting.Directory, fmt.Sprintf("%s%d-%s", invitationPrefix, os.Geteuid(), r.meeting.Job))
}

func (r *Rendezvous) identity(secret []byte) *tcplink.Identity {
	return &tcplink.Identity{Version: protocolVersion, Secret: secret, Rank: r.config.Rank, Size: r.config.Size}
}

// invite lets the other ranks find and call rank 0, until it withdraws. Its port is then free for messages.
func (r *Rendezvous) invite() (withdraw func(), err error) {
	here, err := locate(r.config.Node)
	if err != nil {
		return nil, err
	}
	card := invitation{Secret: []byte(rand.Text()), Node: here.Node, Socket: "@" + invitationPrefix + rand.Text()}
	ctx, cancel := context.WithCancel(r.life)
	var listeners []net.Listener
	// Nothing else may close the listeners: a second Close returns while the first still holds the port.
	hangUp := func() {
		cancel()
		for _, listener := range listeners {
			_ = listener.Close()
		}
	}
	defer func() {
		if err != nil {
			hangUp()
		}
	}()
	local, err := new(net.ListenConfig).Listen(ctx, "unix", card.Socket)
	if err != nil {
		return nil, err
	}
	listeners = append(listeners, local)
	if !r.meeting.OneNode {
		remote, port, addresses, err := listen(r.config, &plan{}, 0, 1)
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, remote)
		for _, address := range addresses {
			card.Addresses = append(card.Addresses, netip.AddrPortFrom(address, port).String())
		}
	}
	if err := card.write(r.path()); err != nil {
		return nil, fmt.Errorf("%w: rank 0 cannot write in %s: %w", ErrNoMeeting, r.meeting.Directory, err)
	}
	for _, listener := range listeners {
		go r.identity(card.Secret).Receive(ctx, listener, r.attend)
	}
	removeAbandoned(r.meeting.Directory)
	return func() {
		_ = os.Remove(r.path())
		hangUp()
	}, nil
}

// write replaces the file in one step, so that nobody reads a part of it.
func (card *invitation) write(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	if err = errors.Join(json.NewEncoder(file).Encode(card), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

func removeAbandoned(directory string) {
	entries, _ := os.ReadDir(directory)
	own := fmt.Sprintf("%s%d-", invitationPrefix, os.Geteuid())
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), own) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(directory, entry.Name()))
		}
	}
}

// readInvitation trusts only a file that no other user could have written or read.
func readInvitation(path string) (card invitation, err error) {
	// Opening the directory makes an NFS client check what it has cached, such as that the file is missing.
	if directory, err := os.OpenFile(filepath.Dir(path), os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		_ = directory.Close()
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return card, errors.New("rank 0 has left no address there")
	} else if err != nil {
		return card, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return card, err
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&(unix.S_IFMT|0o077) != unix.S_IFREG {
		return card, fmt.Errorf("%s is not a private file of this user", path)
	}
	if err := json.NewDecoder(io.LimitReader(file, maxInvitationSize)).Decode(&card); err != nil {
		return card, fmt.Errorf("%s: %w", path, err)
	}
	return card, nil
}

// The time between looks at the file grows, to spare a shared file system.
const (
	firstLook   = 2 * time.Millisecond
	slowestLook = 500 * time.Millisecond
)

// seek connects to rank 0. A stale invitation leads nowhere, or fails the handshake, until rank 0 replaces it.
func (r *Rendezvous) seek(ctx context.Context) (net.Conn, error) {
	here, err := locate(r.config.Node)
	if err != nil {
		return nil, err
	}
	var cause error
	for nap := firstLook; ctx.Err() == nil; nap = min(nap+nap/4, slowestLook) {
		card, err := readInvitation(r.path())
		if err == nil {
			var conn net.Conn
			if conn, err = r.accept(ctx, &card, here); err == nil {
				return conn, nil
			}
		}
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		select {
		case <-ctx.Done():
		case <-time.After(nap):
		}
	}
	if errors.Is(context.Cause(ctx), errTimeIsUp) && cause != nil {
		return nil, r.timeIsUp(cause)
	}
	return nil, context.Cause(ctx)
}

// accept follows an invitation. It gives up when that is replaced, since a stale address may never answer.
func (r *Rendezvous) accept(ctx context.Context, card *invitation, here place) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(slowestLook):
			}
			if now, err := readInvitation(r.path()); err == nil && !bytes.Equal(now.Secret, card.Secret) {
				cancel()
			}
		}
	}()
	if card.Node == here.Node || len(card.Addresses) == 0 {
		return r.identity(card.Secret).Reach(ctx, 0, "unix", []string{card.Socket})
	}
	return r.identity(card.Secret).Reach(ctx, 0, "tcp", card.Addresses)
}
