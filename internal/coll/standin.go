package coll

import (
	"github.com/onecopy-hpc/onecopy/internal/group"
	"github.com/onecopy-hpc/onecopy/transport"
)

const maxBuffered = 256 << 10

func oversubscribed(*group.Group) bool { return false }

func sendBuffered(*group.Group, int, transport.Buffer, []int, int, bool) bool { return false }
