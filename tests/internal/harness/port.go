package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// FreePort returns a port for a command to listen on. It is below those that the kernel hands out,
// since the connections of other tests could take one of these before the command starts.
func FreePort(t testing.TB) string {
	t.Helper()
	const first, count = 10000, 10000
	var err error
	for range 100 {
		var listener net.Listener
		port := fmt.Sprint(first + rand.IntN(count))
		if listener, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			Check(t, listener.Close())
			return port
		}
	}
	t.Fatal(err)
	return ""
}
