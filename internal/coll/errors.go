package coll

import "errors"

// Package comm documents these.
var (
	ErrOverlap  = errors.New("another collective is running on this communicator: give each goroutine its own, with Dup")
	ErrMismatch = errors.New("the arguments do not agree")
)
