package bootstrap

import (
	"bytes"
	"cmp"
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

	"github.com/onecopy-hpc/onecopy/internal/backoff"
	"github.com/onecopy-hpc/onecopy/internal/nodeid"
	"github.com/onecopy-hpc/onecopy/internal/size"
	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
)

// addressFile is the content, in JSON, of the file through which the other ranks find rank 0.
type addressFile struct {
	Secret    []byte   // authenticates the connections to rank 0
	Node      string   // rank 0's node, as nodeid gives it
	Socket    string   // an abstract Unix socket, for the ranks on that node
	Addresses []string // TCP addresses, for the ranks on other nodes
}

const (
	filePrefix  = "onecopy-rendezvous-"
	maxFileSize = 64 * size.KiB
	// staleAfter is the age at which an address file is taken to be left by a rank 0 that was killed.
	staleAfter = 7 * 24 * time.Hour
)

// userPrefix starts the name of every address file of this user.
func userPrefix() string { return fmt.Sprintf("%s%d-", filePrefix, os.Geteuid()) }

func (b *fileBootstrap) path() string { return filepath.Join(b.directory, userPrefix()+b.job) }

func (b *fileBootstrap) identity(secret []byte) *tcpconn.Identity {
	return &tcpconn.Identity{Version: tcpconn.ProtocolVersion, Secret: secret, Rank: b.rank, Size: b.size}
}

// publishAddress runs on rank 0. It writes the address file and accepts the other ranks' connections until unpublish is called.
// When unpublish returns, the TCP port is free, so the TCP link can use the same port.
func (b *fileBootstrap) publishAddress() (unpublish func(), err error) {
	here, err := nodeid.Read(b.config.Node)
	if err != nil {
		return nil, err
	}
	content := addressFile{Secret: []byte(rand.Text()), Node: here.Node, Socket: "@" + filePrefix + rand.Text()}
	ctx, cancel := context.WithCancel(b.ctx)
	var listeners []net.Listener
	// Only this function may close the listeners, because a second Close can return while the first still holds the port.
	stopListening := func() {
		cancel()
		for _, listener := range listeners {
			_ = listener.Close()
		}
	}
	defer func() {
		if err != nil {
			stopListening()
		}
	}()
	local, err := new(net.ListenConfig).Listen(ctx, "unix", content.Socket)
	if err != nil {
		return nil, err
	}
	listeners = append(listeners, local)
	if !b.oneNode {
		remote, port, addresses, err := tcpconn.Listen(tcpconn.ListenConfig{Interface: b.config.Interface, Ports: b.config.Ports, LocalSize: 1})
		if err != nil {
			return nil, err
		}
		listeners = append(listeners, remote)
		for _, address := range addresses {
			content.Addresses = append(content.Addresses, netip.AddrPortFrom(address, port).String())
		}
	}
	if err := content.write(b.path()); err != nil {
		return nil, fmt.Errorf("%w: rank 0 cannot write in %s: %w", errNotJoined, b.directory, err)
	}
	for _, listener := range listeners {
		go tcpconn.Serve(ctx, b.identity(content.Secret), listener.Accept, b.handleRequest)
	}
	removeStaleFiles(b.directory)
	return func() {
		_ = os.Remove(b.path())
		stopListening()
	}, nil
}

// handleRequest takes the connection of a rank that has authenticated itself. It runs in a goroutine of tcpconn.Serve.
func (b *fileBootstrap) handleRequest(conn net.Conn, rank int, request byte) {
	if request == tcpconn.RequestUse {
		if _, err := conn.Write([]byte{tcpconn.ReplyAccepted}); err == nil {
			b.addConn(rank, conn)
			return
		}
	}
	_ = conn.Close()
}

// write replaces the file atomically, by a rename, so that no rank reads half of it. The file has mode 0600.
func (content *addressFile) write(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	err = errors.Join(json.NewEncoder(file).Encode(content), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// removeStaleFiles removes this user's address files that are older than staleAfter.
func removeStaleFiles(directory string) {
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), userPrefix()) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && time.Since(info.ModTime()) > staleAfter {
			_ = os.Remove(filepath.Join(directory, entry.Name()))
		}
	}
}

// readAddressFile refuses a file that another user could have written or read.
func readAddressFile(path string) (content addressFile, err error) {
	// Opening the directory makes an NFS client revalidate its cache, which may still say that the file is missing.
	if directory, err := os.OpenFile(filepath.Dir(path), os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		_ = directory.Close()
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return content, errors.New("rank 0 has left no address there")
	}
	if err != nil {
		return content, err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return content, err
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&(unix.S_IFMT|0o077) != unix.S_IFREG {
		return content, fmt.Errorf("%s is not a private file of this user", path)
	}
	if err := json.NewDecoder(io.LimitReader(file, maxFileSize)).Decode(&content); err != nil {
		return content, fmt.Errorf("%s: %w", path, err)
	}
	return content, nil
}

// The interval between reads of the address file grows from the first of these to the second, to spare a shared file system.
const (
	minPollInterval = 2 * time.Millisecond
	maxPollInterval = 500 * time.Millisecond
)

// connectToRoot polls the address file until it leads to rank 0. A stale file, left by an earlier job of the same name,
// leads nowhere or fails the handshake, until this job's rank 0 replaces it.
func (b *fileBootstrap) connectToRoot(ctx context.Context) (net.Conn, error) {
	here, err := nodeid.Read(b.config.Node)
	if err != nil {
		return nil, err
	}
	var cause error
	for interval := minPollInterval; ctx.Err() == nil; interval = min(interval+interval/4, maxPollInterval) {
		conn, err := b.dialRoot(ctx, here.Node)
		if err == nil {
			return conn, nil
		}
		if cause == nil || ctx.Err() == nil { // an attempt that the timeout cut short says less than the one before
			cause = err
		}
		backoff.Pause(ctx, interval)
	}
	if errors.Is(context.Cause(ctx), errTimeout) && cause != nil {
		return nil, b.timeoutError(cause)
	}
	return nil, context.Cause(ctx)
}

// dialRoot reads the address file, and tries each address in it once.
func (b *fileBootstrap) dialRoot(ctx context.Context, ownNode string) (net.Conn, error) {
	content, err := readAddressFile(b.path())
	if err != nil {
		return nil, err
	}
	// A stale address may never answer, so give up as soon as the file is replaced.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		b.awaitReplacement(ctx, content.Secret)
		cancel()
	}()
	network, addresses := "tcp", content.Addresses
	if content.Node == ownNode || len(addresses) == 0 {
		network, addresses = "unix", []string{content.Socket}
	}
	conn, _, err := tcpconn.Race(ctx, addresses, func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if err := tcpconn.WithContext(ctx, conn, func() error { return b.identity(content.Secret).Handshake(conn, 0) }); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("%s: %w", address, err)
		}
		return conn, nil
	})
	if err != nil {
		return nil, fmt.Errorf("rank 0 cannot be reached\n%w", err)
	}
	reply, err := tcpconn.Request(ctx, conn, tcpconn.RequestUse)
	if err != nil || reply != tcpconn.ReplyAccepted {
		_ = conn.Close()
		return nil, cmp.Or(err, tcpconn.ErrWrongPeer)
	}
	return conn, nil
}

// awaitReplacement returns when the address file holds another secret, or when ctx ends.
func (b *fileBootstrap) awaitReplacement(ctx context.Context, secret []byte) {
	for {
		backoff.Pause(ctx, maxPollInterval)
		if ctx.Err() != nil {
			return
		}
		if now, err := readAddressFile(b.path()); err == nil && !bytes.Equal(now.Secret, secret) {
			return
		}
	}
}
