// Package wire is the protocol between launch's controller and the agent of a node. It runs over the agent's standard
// input and output. Each side treats the end of the stream as the death of the other side, and between hosts a long
// silence too. The agent writes one line of text, its greeting, before its first frame.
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

// Heartbeat is sent in both directions, and only shows that its sender is alive.
const Heartbeat Kind = 128

// Frames from the controller.
const (
	Start     Kind = iota + 1 // the first frame; Data is a Spec
	Reply                     // Data is a PMI line for Rank
	OutputAck                 // the controller has written one Output frame of the Stream in Value
	Signal                    // send the signal in Value to all processes of the job
	Deadline                  // start no more ranks; finish when all processes have exited, or kill them after Value ms
	Begin                     // all agents are Ready: start the ranks
	Input                     // Data is for rank 0 to read; empty at the end
	Inspect                   // answer with StatusPages
	Linger                    // like Deadline, but extended while a slow reader blocks the output
)

// Frames from the agent. For each rank, the Request frames come first, then HungUp, then Exited.
const (
	Request          Kind = iota + 64 // Data is a PMI line from Rank
	HungUp                            // Rank has closed its PMI socket
	Exited                            // Rank has ended; Value is its wait status, and Data a likely cause, if one is known
	NotStarted                        // Rank could not start; Value is an exit status, and Data says why
	Output                            // Data is from Rank, for the Stream in Value; empty Data releases an unfinished line
	DeadlineExceeded                  // the Deadline has passed, and processes are being killed
	Done                              // no process is left and all output is sent
	Ready                             // the agent has found the working directory and the program
	InputAck                          // one Input frame has gone into rank 0's pipe
	StatusPages                       // Data is a JSON list of diagnosis.Rank, for the node whose first rank is Rank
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

// Window is the flow-control credit: an agent may send this many Output frames of one stream before it must wait for an
// OutputAck. The controller has room for a whole window, so it can always keep reading, and learns of a failure even
// while the reader of its own output is blocked. Input and InputAck use a window of the same size.
const Window = 16

const (
	headerLen = 13
	maxData   = 16 << 20 // above what the kernel allows for a command line
)

// ErrGarbled is the error for bytes that do not form a valid frame.
const ErrGarbled ProtocolError = "something other than its agent writes to the connection; check what the login starts in the background"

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
	Dir          string   // absolute; empty if the job's only program runs in the agent's directory
	First, Count int
}

// Binding says which cores a rank may use.
type Binding int

// The bindings.
const (
	BindNone    Binding = iota
	BindShare           // an equal share of the host's cores
	BindOneCore         // one core, assigned round-robin
)

// Spec tells an agent what to run. It is encoded with gob, so its field names are part of the protocol.
type Spec struct {
	Apps         []App    // the programs that have ranks on this node
	Env          []string // "NAME=value", on top of the agent's own environment
	First, Count int      // the ranks of this node
	Size         int      // the ranks of the whole job
	StdinFD      int      // a descriptor that the agent has inherited, for rank 0 to read; if 0, it reads Input frames
	Bind         Binding
	MergeOutput  bool // stdout and stderr are the same file, so both are sent as Stdout to keep their order
	ShowPrompts  bool // the job is interactive, so rank 0's unfinished lines are shown

	AllowHugePages bool          // the agent was started with transparent huge pages disabled, which its ranks must not inherit
	SimulatedNodes int           // the value of --simulate-nodes, or 0
	Silence        time.Duration // the heartbeat timeout of both sides, or 0 for no heartbeats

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
	in       *bufio.Reader
	activity activityReader

	sendMu sync.Mutex
	out    io.Writer
	buffer []byte
}

// NewConn returns a Conn that receives from in and sends to out.
func NewConn(in io.Reader, out io.Writer) *Conn {
	c := &Conn{activity: activityReader{Reader: in}, out: out}
	c.in = bufio.NewReader(&c.activity)
	return c
}

// Send sends a frame. It returns no error, because Receive finds out when the other side is gone.
func (c *Conn) Send(f Frame) {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	b := c.buffer[:0]
	b = append(b, byte(f.Kind))
	for _, field := range [...]int{f.Rank, f.Value, len(f.Data)} {
		b = binary.BigEndian.AppendUint32(b, uint32(field))
	}
	b = append(b, f.Data...)
	_, _ = c.out.Write(b)
	c.buffer = b
}

// Receive returns the next frame, skipping heartbeats. The caller may keep the frame's Data, which is never nil.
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
