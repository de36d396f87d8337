package main

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/internal/size"
)

// operation is what the driver must know of an entry in the tables of ours/operations.go and c/peer.c. A step is one call of
// the entry's function on every rank.
type operation struct {
	name    string
	family  family
	element element
	// messages is how many messages of the row's size one rank sends or receives in a step, if more than one. It may be
	// onePerRank. The buffers have room for them all.
	messages int
	// perStep is the number by which a step's time is divided, if more than one.
	perStep int
	traffic traffic
	// fewSteps says that ranks seldom wait for each other, so that even a library which never yields finishes in time.
	fewSteps bool
	// wholeJob, if set, takes each timing in a job of its own.
	wholeJob func(*row, *library) (timing, error)
}

type family int

const (
	message family = iota
	collective
	lifecycle // making and freeing communicators and windows
	oneSided
	halo
)

// element is the type of an operation's data. Its value is the type's size.
type element int

const (
	sizeless  element = 0
	bytewise  element = 1
	float     element = 8
	twoFloats element = 16 // a complex number
)

// traffic says where an operation's data must go.
type traffic int

const (
	betweenNodes traffic = iota // if the job has several
	withinNode
	noPayload
	facesBetweenNodes // as betweenNodes, but only a small part of the row's size travels
)

const (
	onePerRank  = -1
	streamDepth = 64 // like the next two, a constant of both programs
	burstDepth  = 16
	exchanges   = 6
	matrixRoom  = 4 // the matrix of a subarray is three times as wide, and may have one more row
	maxBuffer   = 16 * size.MiB
)

var operations = slices.Concat(
	like(operation{family: message, element: bytewise, perStep: 2},
		"PingPong", "Ssend", "RecvAny", "Probe", "ProbeAny", "Iprobe", "RecvNew"),
	like(operation{family: message, element: bytewise}, "Send", "Sendrecv"),
	like(operation{family: message, element: bytewise, traffic: withinNode}, "NodeSendrecv"),
	like(operation{family: message, element: bytewise, messages: streamDepth, perStep: streamDepth},
		"Stream", "IssendStream", "ReversedStream"),
	like(operation{family: message, element: bytewise, messages: exchanges},
		"Exchange", "ExchangeWaitAny", "ExchangeWaitSome", "ExchangeTest", "ExchangeTestAny", "ExchangeTestAll"),
	like(operation{family: message, element: bytewise, messages: onePerRank}, "FanIn", "AllPairs"),
	like(operation{family: message, traffic: noPayload}, "Cancel"),
	like(operation{family: message, element: float, messages: matrixRoom, perStep: 2}, "ColumnPingPong", "BlockPingPong"),

	like(operation{family: collective}, "Barrier", "Ibarrier", "IbarrierTest"),
	like(operation{family: collective, element: bytewise}, "Bcast", "Ibcast"),
	like(operation{family: collective, element: float},
		"Reduce", "ReduceFunc", "Allreduce", "AllreduceInPlace", "AllreduceFunc", "Iallreduce", "Scan", "Exscan"),
	like(operation{family: collective, element: twoFloats}, "AllreduceComplex"),
	like(operation{family: collective, element: float, messages: onePerRank}, "ReduceScatter", "ReduceScatterv"),
	like(operation{family: collective, element: bytewise, messages: onePerRank},
		"Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall", "Alltoallv"),

	like(operation{family: lifecycle, traffic: noPayload}, "Dup", "Split", "SplitShared", "Subset"),
	like(operation{family: lifecycle, element: bytewise, traffic: noPayload},
		"WinAllocate", "WinCreate", "WinAllocateShared", "WinOver"),

	like(operation{family: oneSided}, "Fence", "FetchAdd", "FetchAddContended"),
	like(operation{family: oneSided, perStep: 2}, "CompareAndSwap"),
	like(operation{family: oneSided, traffic: noPayload}, "Sync"),
	like(operation{family: oneSided, element: bytewise},
		"PutFlush", "Get", "CreatedPutFlush", "CreatedGet", "PutFence", "GetFence", "PostStartWait", "PostStartTest",
		"LockPut", "LockGet", "LockAllPut"),
	like(operation{family: oneSided, element: float}, "Accumulate", "GetAccumulate"),
	like(operation{family: oneSided, element: float, messages: matrixRoom}, "ColumnPutFlush", "BlockPutFlush", "ColumnGet", "BlockGet"),
	like(operation{family: oneSided, element: float, messages: onePerRank}, "LockContended"),
	like(operation{family: oneSided, element: bytewise, messages: burstDepth, perStep: burstDepth}, "PutFlushLocal", "Rput", "Rget"),
	like(operation{family: oneSided, element: float, messages: burstDepth, perStep: burstDepth}, "Raccumulate", "RgetAccumulate"),
	like(operation{family: oneSided, element: bytewise, messages: onePerRank}, "PutFlushAll"),

	haloOperations,
)

// like returns a copy of the model under each name.
func like(model operation, names ...string) []operation {
	var copies []operation
	for _, model.name = range names {
		copies = append(copies, model)
	}
	return copies
}

func operationNamed(name string) operation {
	return operations[slices.IndexFunc(operations, func(o operation) bool { return o.name == name })]
}

// probe names a short operation that waits as o does. MPICH over TCP yields its CPU in a barrier, but not in RMA.
func (o operation) probe() string {
	if o.family == oneSided {
		return "FetchAdd"
	}
	return "Barrier"
}

func (o operation) messagesPerBuffer(ranks int) int {
	if o.messages == onePerRank {
		return ranks
	}
	return max(o.messages, 1)
}
