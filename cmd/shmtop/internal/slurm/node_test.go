package slurm

import (
	"net"
	"os"
	"slices"
	"testing"
)

func TestLocalNodes(t *testing.T) {
	fakeCommand(t, "scontrol", "echo alias")
	dir := t.TempDir()
	for _, name := range []string{"cloud_3_7.4294967291", "other_77.0"} {
		socket, err := net.Listen("unix", dir+"/"+name)
		if err != nil {
			t.Fatal(err)
		}
		defer socket.Close()
	}
	if got := LocalNodes("7", []int{os.Getpid()}); !slices.Equal(got, []string{"cloud_3"}) {
		t.Errorf("by the daemon's socket: got %q", got)
	}
	host, _ := os.Hostname()
	if got := LocalNodes("7", []int{os.Getppid()}); got[0] != "alias" || !slices.Contains(got, host) {
		t.Errorf("with another process's socket: got %q", got)
	}
}
