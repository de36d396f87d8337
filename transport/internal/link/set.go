package link

import (
	"slices"

	"github.com/onecopy-hpc/onecopy/transport/internal/match"
)

// Set is the links of a rank. It does not change once they have been started.
type Set struct {
	All      []Link    // the link within the node, and then the Networks
	Networks []Network // empty in a job of one node
}

// NewSet returns a set with only the link within the node.
func NewSet(local Link) *Set { return &Set{All: []Link{local}} }

// Add adds a link to other nodes. Of several links that serve a peer, the first is used.
func (s *Set) Add(network Network) {
	s.All = append(s.All, network)
	s.Networks = append(s.Networks, network)
}

// Local returns the link within the node.
func (s *Set) Local() Link { return s.All[0] }

// To returns the link to a peer.
func (s *Set) To(peer int) Link {
	return s.All[slices.IndexFunc(s.All, func(l Link) bool { return l.Serves(peer) })]
}

// Connect calls Connect on the link to a peer.
func (s *Set) Connect(peer int) (match.Writer, uint64) { return s.To(peer).Connect(peer) }
