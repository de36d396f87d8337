package tcpconn

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// ProtocolVersion changes with the frames, the layout of a node's segment, or the values that ranks exchange to join.
const ProtocolVersion = 2

// HandshakeTimeout is long, because each step of a handshake may wait behind thousands of goroutines that compute.
const HandshakeTimeout = 10 * time.Minute

// Identity is what a rank proves about itself, and expects of its peers. It does not change, so goroutines may share it.
type Identity struct {
	Version    uint32 // ProtocolVersion, except in tests
	Secret     []byte // known to all ranks of the job, and to nobody else
	Rank, Size int
}

// hello opens the handshake, which is a mutual challenge and response. Numbers are little-endian.
// Each proof is an HMAC-SHA256 of the sender's role and both hellos, under the job's secret.
//
//	dialer:    hello    | magic 8 | version 4 | from 4 | to 4 | nonce 16 |
//	acceptor:  hello
//	dialer:    proof    | 32 |
//	acceptor:  proof
//	dialer:    request  | 1 |
//	acceptor:  reply    | 1 |
type hello struct {
	Magic    [8]byte
	Version  uint32
	From, To uint32
	Nonce    [16]byte
}

var magic = [8]byte([]byte("onecopy\x00"))

// The request and the reply with which a connection is put to use. The TCP link defines further ones.
const (
	RequestUse    = 'C' // of all the connections that the dialer has tried, use this one
	ReplyAccepted = 'W'
)

// The roles that go into a proof, so that neither side can send the other's proof back.
const (
	dialerRole   = "caller"
	acceptorRole = "callee"
)

// ErrWrongPeer means that the other end is not the expected rank: it is another rank, another job or another program.
var ErrWrongPeer = errors.New("something else answers there")

func (id *Identity) hello(to uint32) hello {
	h := hello{Magic: magic, Version: id.Version, From: uint32(id.Rank), To: to}
	_, _ = rand.Read(h.Nonce[:]) // crypto/rand never fails
	return h
}

func (id *Identity) proof(role string, dialer, acceptor hello) []byte {
	mac := hmac.New(sha256.New, id.Secret)
	_, _ = io.WriteString(mac, role)
	_ = binary.Write(mac, binary.LittleEndian, [2]hello{dialer, acceptor})
	return mac.Sum(nil)
}

// check verifies that a hello is addressed to this rank by another rank of the job, in the same protocol version.
func (id *Identity) check(theirs hello) error {
	switch {
	case theirs.Magic != magic:
		return ErrWrongPeer
	case theirs.Version != id.Version:
		return fmt.Errorf("%w: onecopy with protocol version %d, where this rank has %d", ErrWrongPeer, theirs.Version, id.Version)
	case theirs.To != uint32(id.Rank) || theirs.From >= uint32(id.Size) || theirs.From == theirs.To:
		return ErrWrongPeer
	}
	return nil
}

// Handshake is the dialer's half of the handshake. It succeeds if the other end is the given rank of this job.
func (id *Identity) Handshake(conn io.ReadWriter, peer int) error {
	mine := id.hello(uint32(peer))
	var theirs hello
	if err := binary.Write(conn, binary.LittleEndian, mine); err != nil {
		return err
	}
	if err := binary.Read(conn, binary.LittleEndian, &theirs); err != nil {
		return err
	}
	if err := id.check(theirs); err != nil {
		return err
	}
	if theirs.From != uint32(peer) {
		return ErrWrongPeer
	}
	if _, err := conn.Write(id.proof(dialerRole, mine, theirs)); err != nil {
		return err
	}
	return expectProof(conn, id.proof(acceptorRole, mine, theirs))
}

// acceptHandshake is the acceptor's half of the handshake, and returns the dialer's rank.
// It sends a hello and a dummy proof even to a rank of another job, so that such a rank learns at once that it has the wrong address.
func (id *Identity) acceptHandshake(conn io.ReadWriter) (int, error) {
	var theirs hello
	if err := binary.Read(conn, binary.LittleEndian, &theirs); err != nil {
		return 0, err
	}
	if theirs.Magic != magic {
		return 0, ErrWrongPeer
	}
	mine := id.hello(theirs.From)
	if err := errors.Join(binary.Write(conn, binary.LittleEndian, mine), id.check(theirs)); err != nil {
		return 0, err
	}
	if err := expectProof(conn, id.proof(dialerRole, theirs, mine)); err != nil {
		_, _ = conn.Write(make([]byte, sha256.Size))
		return 0, err
	}
	_, err := conn.Write(id.proof(acceptorRole, theirs, mine))
	return int(theirs.From), err
}

func expectProof(conn io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return fmt.Errorf("%w: it does not know this job's secret", ErrWrongPeer)
	}
	return nil
}
