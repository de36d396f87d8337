// Package pmi speaks PMI-1, the protocol by which a rank learns its place in a job and finds its peers.
// The Client works with launch, MPICH's Hydra, Slurm's pmi2 plugin and Flux; the Server works with the Client and MPICH.
//
// A message is one line of words, "cmd=NAME key=value ...". A rank sends one request and waits for its reply.
package pmi

import "strings"

// The variables through which a launcher tells a rank about its socket and its rank.
const (
	FDVariable   = "PMI_FD"
	RankVariable = "PMI_RANK"
	SizeVariable = "PMI_SIZE"
)

// The limits that servers advertise. Each counts C's terminating NUL.
const (
	maxName  = 256
	maxKey   = 64
	maxValue = 1024
)

// MaxLine bounds a line that is read. Lines that we write stay within the 1024 bytes that Slurm reads at once.
const MaxLine = 4096

// message is a parsed line. Keys may come in any order, and unknown ones are harmless.
type message map[string]string

func parse(line string) message {
	m := message{}
	for word := range strings.FieldsSeq(line) {
		if key, value, ok := strings.Cut(word, "="); ok {
			m[key] = value
		}
	}
	return m
}

func (m message) failed() bool { return m["rc"] != "" && m["rc"] != "0" }
