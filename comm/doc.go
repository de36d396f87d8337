// Package comm joins a parallel job and passes typed messages between its ranks, with MPI's semantics.
//
// A program calls [Run], and is started by launch, srun or mpiexec; started alone, it is a job of one.
// Counts are in elements, and an element type must hold no pointers. [SendValue], [BcastValue] and [GatherValues]
// carry other values, such as strings, maps and structs of them.
//
// # Memory
//
// A rank's memory for unexpected messages, which no receive has asked for yet, stays within one budget ([WithRecvBudget]).
// Senders wait instead. A program that would finish with no buffering at all finishes at any budget.
//
// # Goroutines
//
// Messages may be sent and received from many goroutines at once. The collectives on one communicator run
// one at a time, in the same order on all ranks, also if they are nonblocking. A message or barrier orders the stores before it.
//
// # Cancelling
//
// A Send or Recv that returns the error of its context had no effect. A message that has matched by then is
// finished all the same, unless the other end stalls for 2 s and both get [ErrCut].
// The end of a Wait's context ends only the wait. After a cancelled collective, later ones on that communicator fail.
//
// # Failure
//
// A dead rank fails exactly the operations that need it, with a [*RankFailedError]. A receive from [AnySource]
// reports each death once, and always fails when no sender is left. [Comm.Shrink] gives the survivors a new
// communicator.
package comm
