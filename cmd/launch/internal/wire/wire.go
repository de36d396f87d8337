// Package wire is the protocol between launch's controller process and the agent of a node, which runs over the
// agent's standard input and output. Either side takes the end of the stream for the other's death, and
// between hosts also a long silence. The agent's first frame follows a line of text, its greeting.
//
// A frame is big-endian:
//
//	offset  size  field
//	0       1     Kind
//	1       4     Rank
//	5       4     Value
//	9       4     length of Data
//	13      ...   Data
package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"io"
	"sync"
	"time"
)

// Kind says what a frame means, and which of its fields count.
type Kind byte

// Heartbeat goes both ways, and only shows that its sender lives.
const Heartbeat Kind = 128

// Frames from the controller.
const (
	Start    Kind = iota + 1 // the first frame; Data is a Spec
	Reply                    // Data is a PMI line for Rank
	Written                  // one Output frame of the Stream in Value has left the controller
	Signal                   // send the signal in Value to all processes of the job
	Deadline                 // start no more ranks; finish when no process is left, killing them after Value ms
	Begin                    // all agents are Ready: start the ranks
	Input                    // Data is for rank 0 to read; empty at the end
	Inspect                  // answer with Pages
	Linger                   // Deadline, but with more time for processes that a slow reader holds up
)

// Frames from the agent. A rank's Request frames come before its HungUp, and that before its Exited.
const (
	Request    Kind = iota + 64 // Data is a PMI line from Rank
	HungUp                      // Rank has closed its PMI socket
	Exited                      // Rank has ended; Value is its wait status, and Data a likely cause, if one is known
	NotStarted                  // Rank could not start; Value is an exit status, and Data says why
	Output                      // Data is from Rank, for the Stream in Value; if empty, others need not wait for the end of its line
	Overdue                     // the Deadline has passed, and processes are being killed
	Done                        // no process is left and all output is sent
	Ready                       // the working directory and the program are there
	Taken                       // one Input frame has gone into rank 0's pipe
	Pages                       // Data is a JSON list of diagnosis.Rank, for the node whose first rank is Rank
)

// Stream is one of the job's outputs.
type Stream int

// The streams, and their number.
const (
	Stdout Stream = iota
	Stderr
	Streams
)

// Terminal says whether launch shows a stream on a terminal, and of what size.
type Terminal struct {
	Present       bool
	Rows, Columns uint16
}

// Window is how many Output frames of one stream an agent may send before it must wait for Written.
// The controller can thus always read on, and learns of a failure even while its own reader is stuck.
// Input and Taken have the same window.
const Window = 16

const (
	headerLen = 13
	maxData   = 16 << 20 // above what the kernel allows for a command line
)

// ErrGarbled is the error for bytes that are no frame.
const ErrGarbled Violation = "something other than its agent writes to the connection; check what the login starts in the background"

// Frame is one message.
type Frame struct {
	Kind        Kind
	Rank, Value int
	Data        []byte
}

// App is one of a job's programs, with its consecutive ranks.
type App struct {
	Command      []string
	Env          []string // "NAME=value", on top of the job's
	Dir          string   // absolute; empty if the job's only program stays where the agent is
	First, Count int
}

// Binding says which cores a rank may use.
type Binding int

// The bindings.
const (
	BindNone    Binding = iota
	BindShare           // an equal run of its host's cores
	BindOneCore         // the next core, going round
)

// Spec tells an agent what to run.
type Spec struct {
	Apps         []App    // those with ranks on this node
	Env          []string // "NAME=value", on top of the agent's own environment
	First, Count int      // the ranks of this node
	Size         int      // the ranks of the whole job
	StdinFD      int      // a descriptor that the agent has inherited, for rank 0 to read; if 0, it reads Input frames
	Bind         Binding
	MergeOutput  bool // both streams lead to one place, so they travel as Stdout, in order
	ShowPrompts  bool // somebody may answer or watch rank 0's unfinished line

	AllowHugePages bool          // the agent was started with transparent huge pages disabled, which its ranks must not inherit
	SimulatedNodes int           // if not 0, the ranks are told that they are on so many nodes
	Silence        time.Duration // if not 0, both sides send heartbeats, and bear so long without them

	Terminals [Streams]Terminal // where one is present, the ranks write that stream to a pseudo-terminal
}

// Frame returns the Start frame that carries s.
func (s Spec) Frame() Frame {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(s); err != nil {
		panic(err) // every Spec can be encoded
	}
	return Frame{Kind: Start, Data: data.Bytes()}
}

// Conn is one end of the protocol. Many goroutines may send, and one may receive.
type Conn struct {
	in  *bufio.Reader
	ear ear

	sending sync.Mutex
	out     io.Writer
	buffer  []byte
}

// NewConn returns a Conn that receives from in and sends to out.
func NewConn(in io.Reader, out io.Writer) *Conn {
	c := &Conn{ear: ear{Reader: in}, out: out}
	c.in = bufio.NewReader(&c.ear)
	return c
}

// Send sends a frame. It reports no error, since Receive learns that the other side is gone.
func (c *Conn) Send(f Frame) {
	c.sending.Lock()
	defer c.sending.Unlock()
	b := c.buffer[:0]
	b = append(b, byte(f.Kind))
	for _, field := range [...]int{f.Rank, f.Value, len(f.Data)} {
		b = binary.BigEndian.AppendUint32(b, uint32(field))
	}
	b = append(b, f.Data...)
	_, _ = c.out.Write(b)
	c.buffer = b
}

// Receive returns the next frame that is no heartbeat. The caller may keep its Data, which is never nil.
func (c *Conn) Receive() (Frame, error) {
	for {
		if f, err := c.receive(); err != nil || f.Kind != Heartbeat {
			return f, err
		}
	}
}

func (c *Conn) receive() (Frame, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(c.in, header[:]); err != nil {
		return Frame{}, err
	}
	field := func(offset int) int { return int(binary.BigEndian.Uint32(header[offset:])) }
	if field(9) > maxData {
		return Frame{}, ErrGarbled
	}
	f := Frame{Kind: Kind(header[0]), Rank: field(1), Value: field(5), Data: make([]byte, field(9))}
	_, err := io.ReadFull(c.in, f.Data)
	return f, err
}

// ReceiveSpec receives the Start frame.
func (c *Conn) ReceiveSpec() (Spec, error) {
	var spec Spec
	f, err := c.Receive()
	if err != nil {
		return spec, err
	}
	err = gob.NewDecoder(bytes.NewReader(f.Data)).Decode(&spec)
	return spec, err
}
