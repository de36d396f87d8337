// Package coll implements the collectives on bytes, over messages or shared memory. Its algorithms depend on whether the
// layout is flat, which means up to lane.MaxSlotMembers ranks of one node:
//
//	               Flat                                Any other layout
//	Barrier        slots                               as Allreduce
//	Allreduce      slots; or multicast and a local     reduce tree to each leader; recursive doubling, or for long data
//	               reduction; or direct reduce-scatter Rabenseifner's algorithm; broadcast tree
//	               and allgather
//	Allgather      slots, or multicast                 gather tree, Bruck's allgather, broadcast tree. 2 ranks: direct
//	ReduceScatter  slots, or direct                    barrier, reduce tree, recursive halving, scatter tree. 2 ranks: direct
//	                                                   Too short for Rabenseifner's algorithm: as Allreduce
//	Alltoall       slots, or direct                    direct. From 9 ranks, parts of up to 2 KiB, or on one node
//	                                                   256 bytes: Bruck's algorithm
//	Alltoallv      direct                              direct
//	Scan, Exscan   pipelined chain                     pipelined chain. From 8 steps between nodes, or 128 within one: Brent-Kung
//	Bcast, Reduce  pipelined tree                      pipelined tree, binary between nodes
//	Gather         linear                              linear. From 33 ranks, equal parts of up to 4 KiB: tree
//	Scatter        linear                              as Gather, with the tree also on several nodes if one has several ranks
//
// The slots take up to 256 bytes from each rank (slots.go). Direct means that each rank sends to every other at once. A
// multicast is one copy into the sender's send buffer, and one copy out by each reader.
//
// A barrier comes first where the pattern of messages depends on the operator (agreesOnOperator): in ReduceScatter as
// above, and in Reduce and Allreduce if some node's ranks are not consecutive.
//
// Two things change with more ranks than cores, and neither changes a result. Other local sends use the send buffer too,
// so that the sender need not wait (transfer.go). And from 5 ranks, a flat Allreduce, Allgather, ReduceScatter or Alltoall
// that is a little too long for the slots goes through rank 0, which saves most of the messages (flat.go).
//
// The trees split between nodes first (tree.go), and the logarithmic algorithms run among the leaders of the nodes
// (leaders.go). An algorithm that needs scratch memory runs once for each segment of the data (segment.go). Every
// message carries a digest of the call's arguments, so that ranks which disagree get an error instead of a hang
// (call.go, callstate.go). The nonblocking collectives run the same algorithms (nonblocking.go, journal.go).
package coll
