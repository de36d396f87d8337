package diagnosis

import "github.com/onecopy-hpc/onecopy/transport/status"

// callKind classifies the calls in which a rank can wait, by what must happen for the wait to end.
type callKind uint8

const (
	collectiveCall callKind = iota // waits for other ranks to call the same collective
	subsetCall                     // waits for the peer to call Subset with the same ranks
	sendCall                       // waits for the peer to receive
	recvCall                       // waits for the peer to send
	lockCall                       // waits for an unknown rank to release a lock at the peer
	flushCall                      // waits for a reply that the peer sends in the background
	startCall                      // waits for the peer's Post
	waitCall                       // waits for the peer's Complete
	completeCall                   // waits for a reply that the peer sends in the background
)

// callKinds classifies the names that a status page holds. Every other name is a collective, such as Barrier or Finalize.
var callKinds = map[string]callKind{
	"Send": sendCall, "Ssend": sendCall, "Recv": recvCall, "Probe": recvCall, "ProbeAny": recvCall,
	"SendSubarray": sendCall, "RecvSubarray": recvCall, "GetSubarray": flushCall, "Subset": subsetCall,
	"SendValue": sendCall, "RecvValue": recvCall,
	"Lock": lockCall, "Get or Flush": flushCall, "Start": startCall, "Wait": waitCall, "Complete": completeCall,
}

func kindOf(w status.Wait) callKind { return callKinds[w.Call] }

func isCollective(w status.Wait) bool { return kindOf(w) == collectiveCall }
