package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// FreePort returns a port for a command to listen on. The port is below the kernel's ephemeral range, because another test's
// connection could take an ephemeral port before the command starts.
func FreePort(t testing.TB) string {
	t.Helper()
	const first, count = 10000, 10000
	var err error
	for range 100 {
		var listener net.Listener
		port := fmt.Sprint(first + rand.IntN(count))
		listener, err = net.Listen("tcp", "127.0.0.1:"+port)
		if err == nil {
			Check(t, listener.Close())
			return port
		}
	}
	t.Fatal(err)
	return ""
}
