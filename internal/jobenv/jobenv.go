// Package jobenv names the environment variables through which launch, the library and shmtop pass settings to each other.
package jobenv

const (
	// Job is set by launch to an id that is the same in all ranks of a job. shmtop groups processes by it.
	Job = "ONECOPY_JOB"
	// RecvBudget is the memory that a rank may spend on unexpected messages: those for which no receive is posted.
	RecvBudget = "ONECOPY_RECV_BUDGET"
	// PeerTimeout is how long a rank on another node may be silent before it counts as dead.
	PeerTimeout = "ONECOPY_PEER_TIMEOUT"
	// KeepThreadsInPlace is true to forbid the library to move a waiting thread to another CPU.
	KeepThreadsInPlace = "ONECOPY_KEEP_THREADS_IN_PLACE"
	// Node keeps ranks with different values on different nodes, even if they could share memory.
	Node = "ONECOPY_NODE"
	// Interface names the network interface or subnet to use between nodes.
	Interface = "ONECOPY_INTERFACE"
	// PortRange is the ports to listen on, as FIRST-LAST.
	PortRange = "ONECOPY_PORT_RANGE"
	// RendezvousDir is the directory of the file bootstrap's address file, under a launcher that does not offer PMI-1.
	RendezvousDir = "ONECOPY_RENDEZVOUS_DIR"
	// JoinTimeout is how long ranks wait for each other to join, under a launcher other than launch.
	JoinTimeout = "ONECOPY_JOIN_TIMEOUT"
)
