package join

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
)

// recording is an Exchange in which the other rank of two always says the same.
type recording struct {
	rank int
	said []byte
}

func (x recording) Gather(_ context.Context, own []byte) ([][]byte, error) {
	return [][]byte{own, x.said}, nil
}

func (x recording) Broadcast(_ context.Context, own []byte) ([]byte, error) {
	if x.rank == 0 {
		return own, nil
	}
	return x.said, nil
}

func withRecordedPeer(rank int, said []byte) Config {
	return Config{Rank: rank, Size: 2, Exchange: recording{rank, said}}
}

// Whatever the other rank says in the rounds of joining, a rank either fails or can look up every rank.
func FuzzJoining(f *testing.F) {
	here := place{Version: tcpconn.ProtocolVersion, CPUs: "3", Node: "a"}
	there, _ := json.Marshal(place{Version: tcpconn.ProtocolVersion, CPUs: "c", Node: "b"})
	f.Add(there, []byte(`{"Port":7,"Offer":"x","Addresses":["127.0.0.1"]}`), true)
	const twoNodes, twoPorts = `{"Value":{"Runs":[[0,1],[1,1]],"Nodes":[{"RanksPerCPU":1},{"RanksPerCPU":1}]}}`, `{"Value":{"Nodes":[{},{}],"Ports":[[7,2]]}}`
	f.Add([]byte(twoNodes), []byte(twoPorts), false)
	f.Add([]byte(twoNodes), []byte(`{"Value":{"Nodes":[{}]}}`), false)
	f.Add([]byte(`{"Value":{"Runs":[[5,2147483647]]}}`), []byte(twoPorts), false)
	f.Add([]byte(`{}`), []byte(`{}`), false)
	f.Fuzz(func(t *testing.T, first, second []byte, lead bool) {
		rank := 1
		if lead {
			rank = 0
		}
		p, err := agreeOnPlan(t.Context(), withRecordedPeer(rank, first), here)
		if err != nil {
			return
		}
		directory, err := p.agreeOnDirectory(t.Context(), withRecordedPeer(rank, second), contact{})
		if err != nil {
			return
		}
		nodes := p.nodeOf
		if len(nodes) != 2 || len(p.Nodes) > 1 && len(directory.Ports) != 2 {
			t.Fatalf("%+v and %+v pass for a job of two", p, directory)
		}
		for _, node := range nodes {
			if node < 0 || int(node) >= min(len(p.Nodes), len(directory.Nodes)) {
				t.Fatalf("node %d is missing from %+v or %+v", node, p, directory)
			}
		}
	})
}
