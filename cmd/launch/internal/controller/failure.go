package controller

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Failure is why a job did not succeed.
type Failure struct {
	Status  int            // launch's exit status, never 0
	Signal  syscall.Signal // the signal behind Status, if any
	Message string         // empty if a Unix command would print nothing; for a rank, the text after "rank N"

	ofRank   bool
	rank     int   // whose failure it is, if ofRank
	lostNode *node // the node whose agent is gone, if that is the failure
}

// format returns the whole message. The host is where the rank ran, or empty to leave it out.
func (f *Failure) format(host string) string {
	switch {
	case !f.ofRank:
		return f.Message
	case host == "":
		return fmt.Sprintf("rank %d %s", f.rank, f.Message)
	}
	return fmt.Sprintf("rank %d on %s %s", f.rank, host, f.Message)
}

// rankFailure returns the failure of a rank. An exit status has 8 bits, and a failure's must not be 0.
func rankFailure(rank, status int, what string) *Failure {
	return &Failure{Status: cmp.Or(status&0xff, 1), Message: what, ofRank: true, rank: rank}
}

func signalFailure(signal syscall.Signal) *Failure {
	return &Failure{Status: 128 + int(signal), Signal: signal}
}

// exitFailure returns the failure of a rank that has exited, or nil if its status is 0.
func exitFailure(rank int, status unix.WaitStatus) *Failure {
	switch {
	case status.Signaled():
		name := cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
		failure := rankFailure(rank, 128+int(status.Signal()), "was killed by "+name)
		failure.Signal = status.Signal()
		return failure
	case status.ExitStatus() != 0:
		return rankFailure(rank, status.ExitStatus(), fmt.Sprint("exited with status ", status.ExitStatus()))
	}
	return nil
}

func (f *Failure) isCtrlC() bool { return f.Signal == unix.SIGINT && f.Message == "" }

// Exit ends this process with the failure's status.
func (f *Failure) Exit() {
	// After Ctrl-C, a shell stops its loop or script only if the command has died of the signal.
	if f.isCtrlC() {
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second)
	}
	os.Exit(f.Status)
}
