package wire

import (
	"bytes"
	"fmt"
	"io"
)

const (
	// version must change with every change to the frames or to Spec. The form of the greeting must never change, so
	// that any two versions can report their mismatch.
	version        = "1"
	greeting       = "onecopy-agent speaks protocol "
	maxLoginOutput = 1 << 20
)

// Greet writes the line that comes before an agent's first frame.
func (c *Conn) Greet() { _, _ = io.WriteString(c.out, greeting+version+"\n") }

// AwaitGreeting skips what a login has printed before the agent started, and checks the agent's version.
// If the stream ends first, the error is that of the reader.
func (c *Conn) AwaitGreeting() error {
	var line []byte
	for range maxLoginOutput {
		b, err := c.in.ReadByte()
		if err != nil {
			return err
		}
		if b != '\n' {
			line = append(line, b)
			continue
		}
		if _, theirs, found := bytes.Cut(line, []byte(greeting)); found {
			if string(theirs) != version {
				return ProtocolError(fmt.Sprintf("its launch speaks protocol %.20q and this one %q; install the same version on both", theirs, version))
			}
			return nil
		}
		line = line[:0]
	}
	return ProtocolError("its login printed more than 1 MiB, and started no agent")
}

// ProtocolError is an error in what the other side has sent.
type ProtocolError string

func (e ProtocolError) Error() string { return string(e) }
