package join

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/internal/tcpconn"
)

func TestPortsTravelAsRuns(t *testing.T) {
	want := portList{40000, 40001, 40002, 7, 65535, 50000, 50001}
	var got portList
	text, err := json.Marshal(want)
	if err = errors.Join(err, json.Unmarshal(text, &got)); err != nil || !slices.Equal(got, want) || bytes.Count(text, []byte("[")) != 5 {
		t.Errorf("%v came back as %v from %s: %v", want, got, text, err)
	}
}

func TestOversubscriptionCountsTheCPUsOfAllRanks(t *testing.T) {
	for want, masks := range map[int][]string{1: {"1", "2", "4", "8"}, 2: {"3", "3", "3", "3"}, 4: {"10", "10", "10", "10"}} {
		var places []place
		for _, mask := range masks {
			places = append(places, place{Version: tcpconn.ProtocolVersion, CPUs: mask})
		}
		if p, err := makePlan(places); err != nil || p.Nodes[0].RanksPerCPU != want {
			t.Errorf("%v gave %+v, %v; want %d ranks per CPU", masks, p, err, want)
		}
	}
}
