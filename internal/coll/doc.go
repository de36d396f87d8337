// Package coll implements the collectives on bytes, over messages or shared memory. These are its algorithms:
//
//	Barrier, Allreduce  up to 8 ranks of one node, up to 256 bytes: allgather in shared memory, then a local reduction
//	                    one node: recursive doubling, or Rabenseifner's algorithm from 32 KiB
//	                    several nodes: binomial reduce in each node, the above among node leaders, binomial broadcast
//	Bcast, Reduce       binomial tree
//	Gather, Scatter     linear: the root exchanges a message with each rank
//	Allgather           binomial gather, then binomial broadcast
//	Alltoall            non-blocking sends and receives in pairwise order; pairwise exchange if in place
//	ReduceScatter       pairwise exchange
//	Scan, Exscan        recursive doubling (Hillis-Steele)
//
// The trees split between nodes first (layout.go). An algorithm that needs scratch memory runs once for each segment
// of the data (segment.go). Every message carries a digest of the call's arguments, so that ranks which disagree get
// an error instead of a hang (call.go, callstate.go).
package coll
