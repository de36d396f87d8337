// Package coll runs collectives on bytes: in segments, over messages or shared memory.
package coll
