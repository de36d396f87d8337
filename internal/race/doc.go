// Package race shows the race detector, which ignores mappings and raw system calls, that a message orders
// its sender's earlier stores before its receiver's later loads. That matters where ranks share a process.
package race
