package tcplink

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Identity is what a rank proves about itself, and expects of its peers.
type Identity struct {
	Version    uint32 // of the protocol
	Secret     []byte // the job's
	Rank, Size int
}

// A connection starts with these, little-endian. Each proof is an HMAC of both hellos under the job's secret.
//
//	caller:  hello  | magic 8 | version 4 | from 4 | to 4 | nonce 16 |
//	callee:  hello
//	caller:  proof  | 32 |
//	callee:  proof
//	caller:  1 byte: a request
//	callee:  1 byte: the reply
//
// On a rank's own port, its greeting comes before all that.
type hello struct {
	Magic    [8]byte
	Version  uint32
	From, To uint32
	Nonce    [16]byte
}

var magic = [8]byte([]byte("onecopy\x00"))

// The requests.
const (
	chosen = 'C' // of the connections that I tried, use this one
	broke  = 'B' // our connection broke: which of us is out of the job?
	evict  = 'V' // the job goes on without you
)

// The replies.
const (
	welcome       = 'W'
	crossed       = 'X' // not now: my own call to you stands instead, or I do not know yet which of us is out
	callerEvicted = 'E' // the job goes on without you
	calleeEvicted = 'F' // the job goes on without me
	calleeLeft    = 'L' // I end in good order
)

// errStranger means that the other end is not the rank sought: it is another rank, job or program.
var errStranger = errors.New("something else answers there")

func (id *Identity) hello(to uint32) hello {
	h := hello{Magic: magic, Version: id.Version, From: uint32(id.Rank), To: to}
	_, _ = rand.Read(h.Nonce[:]) // it never fails
	return h
}

func (id *Identity) proof(role string, caller, callee hello) []byte {
	mac := hmac.New(sha256.New, id.Secret)
	_, _ = io.WriteString(mac, role)
	_ = binary.Write(mac, binary.LittleEndian, [2]hello{caller, callee})
	return mac.Sum(nil)
}

func (id *Identity) check(theirs hello) error {
	switch {
	case theirs.Magic != magic:
		return errStranger
	case theirs.Version != id.Version:
		return fmt.Errorf("%w: onecopy with protocol version %d, where this rank has %d", errStranger, theirs.Version, id.Version)
	case theirs.To != uint32(id.Rank) || theirs.From >= uint32(id.Size) || theirs.From == theirs.To:
		return errStranger
	}
	return nil
}

// call authenticates the caller's end of a connection to a peer.
func (id *Identity) call(conn io.ReadWriter, peer int) error {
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
		return errStranger
	}
	if _, err := conn.Write(id.proof("caller", mine, theirs)); err != nil {
		return err
	}
	return expectProof(conn, id.proof("callee", mine, theirs))
}

// answer authenticates the callee's end, and returns the caller's rank.
// It answers a stranger in the same form, so that another job's rank learns at once that it is wrong here.
func (id *Identity) answer(conn io.ReadWriter) (int, error) {
	var theirs hello
	if err := binary.Read(conn, binary.LittleEndian, &theirs); err != nil {
		return 0, err
	}
	if theirs.Magic != magic {
		return 0, errStranger
	}
	mine := id.hello(theirs.From)
	if err := errors.Join(binary.Write(conn, binary.LittleEndian, mine), id.check(theirs)); err != nil {
		return 0, err
	}
	if err := expectProof(conn, id.proof("caller", theirs, mine)); err != nil {
		_, _ = conn.Write(make([]byte, sha256.Size))
		return 0, err
	}
	_, err := conn.Write(id.proof("callee", theirs, mine))
	return int(theirs.From), err
}

func expectProof(conn io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return fmt.Errorf("%w: it does not know this job's secret", errStranger)
	}
	return nil
}

func readByte(conn io.Reader) (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(conn, b[:])
	return b[0], err
}
