// Package race shows the race detector, which ignores mappings and raw system calls, that a message or a lock
// in shared memory orders one side's earlier stores before the other's later loads. That matters where both sides are
// in one process: the ranks of a test, or a rank and the goroutine that serves its RMA window.
package race
