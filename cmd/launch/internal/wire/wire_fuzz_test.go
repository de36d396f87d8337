package wire

import (
	"bytes"
	"io"
	"strings"
	"testing"
)

func FuzzReceive(f *testing.F) {
	var seed bytes.Buffer
	sender := NewConn(nil, &seed)
	sender.Send(Spec{Apps: []App{{Command: []string{"table"}}}, Count: 2, Size: 4}.Frame())
	sender.Send(Frame{Kind: Heartbeat})
	sender.Send(Frame{Kind: Output, Rank: 3, Value: 1, Data: []byte("a line\n")})
	f.Add(seed.Bytes())
	f.Add([]byte("Last login: yesterday\n"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, _ = NewConn(bytes.NewReader(stream), io.Discard).ReceiveSpec() // it must only not panic

		var echo bytes.Buffer
		c := NewConn(bytes.NewReader(stream), &echo)
		for frame, err := c.receive(); err == nil; frame, err = c.receive() {
			c.Send(frame)
		}
		if !bytes.HasPrefix(stream, echo.Bytes()) {
			t.Fatalf("the frames of %x are sent as %x", stream, echo.Bytes())
		}
	})
}

func FuzzGreeting(f *testing.F) {
	f.Add("Welcome\r\nno newline" + greeting + version + "\n")
	f.Add(greeting + "\x1b[2J\n")
	f.Fuzz(func(t *testing.T, login string) {
		err := NewConn(strings.NewReader(login), io.Discard).AwaitGreeting()
		if err == nil && !strings.Contains(login, greeting+version+"\n") || err != nil && strings.ContainsAny(err.Error(), "\x1b\n") {
			t.Fatalf("%q gives %q", login, err)
		}
	})
}

func TestAnAgentOfAnotherVersionIsRefusedByName(t *testing.T) {
	err := NewConn(strings.NewReader(greeting+"999\n"), io.Discard).AwaitGreeting()
	if err == nil || !strings.Contains(err.Error(), `protocol "999"`) {
		t.Errorf("got %v", err)
	}
}
