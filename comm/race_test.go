//go:build race

package comm_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

// Each function in earlyAccesses exchanges messages with rank 1, and touches a request's buffer before its Wait.
var earlyAccesses = map[string]func(r *rank, buf []int64){
	"store to an Isend's buffer": func(r *rank, buf []int64) {
		sending := comm.Isend(r.Comm, buf, 1, 0)
		storeEarly(buf)
		r.got(sending.Wait(r.ctx))
		r.expect(nil, 1, 0)
	},
	"store to an Isend's buffer from Alloc": func(r *rank, buf []int64) {
		shared := r.alloc(buf)
		defer shared.Close()
		sending := comm.Isend(r.Comm, shared.Data(), 1, 0)
		storeEarly(shared.Data())
		r.got(sending.Wait(r.ctx))
		r.expect(nil, 1, 0)
	},
	"load from an Iallreduce's buffer": func(r *rank, buf []int64) {
		alone := r.made(r.Subset(r.ctx, []int{0}))
		summing := comm.Iallreduce(alone, buf, buf, comm.Sum)
		loadEarly(buf)
		r.got(summing.Wait(r.ctx))
		r.send(nil, 1, 0)
		r.expect(nil, 1, 0)
	},
	"load from an Irecv's buffer": func(r *rank, buf []int64) {
		receiving := comm.Irecv(r.Comm, buf, 1, 0)
		r.send(nil, 1, 0)
		loadEarly(buf)
		r.got(receiving.Wait(r.ctx))
	},
}

//go:noinline
func storeEarly(buf []int64) { buf[1] = 1 }

//go:noinline
func loadEarly(buf []int64) int64 { return buf[1] }

// The races happen in child processes, because the race detector fails the process in which it finds one.
func TestTheRaceDetectorSeesTheBuffersOfRequests(t *testing.T) {
	const variable = "ONECOPY_TEST_EARLY_ACCESS"
	if name, links, isChild := strings.Cut(os.Getenv(variable), ":"); isChild {
		setting{links, comm.DefaultRecvBudget}.run(t, 2, func(r *rank) {
			if r.Rank() == 0 {
				earlyAccesses[name](r, make([]int64, map[string]int{"shm": short, "tcp": long}[links]))
				return
			}
			r.got(comm.Recv(r.ctx, r.Comm, make([]int64, long), 0, 0))
			r.send(nil, 0, 0)
		})
		return
	}
	for name := range earlyAccesses {
		for _, links := range []string{"shm", "tcp"} {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
			child.Env = append(os.Environ(), variable+"="+name+":"+links, "GORACE=atexit_sleep_ms=0")
			output, err := child.CombinedOutput()
			if !strings.Contains(string(output), "DATA RACE") || !strings.Contains(string(output), "Early()") {
				t.Errorf("a %s over %s went unreported: %v\n%s", name, links, err, output)
			}
		}
	}
}
