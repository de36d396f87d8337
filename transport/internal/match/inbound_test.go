package match

import (
	"encoding/binary"
	"strings"
	"testing"
)

func TestFramesThatBreakTheProtocolAreErrors(t *testing.T) {
	for problem, f := range map[string]Frame{
		"an unknown kind":                     {Kind: Closed + 1},
		"a wrong length":                      {Kind: Eager, Elem: 1, Size: 1 << 63},
		"a bad envelope":                      {Kind: RTS, Elem: 1},
		"a message without credit":            {Kind: Eager, Elem: 1, Size: 2 * blockSize},
		"a link without an arbiter":           {Kind: Eager, Elem: 1, ID: 1},
		"an answer to no question":            {Kind: None},
		"a bad or unasked offer":              {Kind: Offer, Elem: 1, ID: 1},
		"more credit returned than granted":   {Kind: Return, Size: 2},
		"a question out of turn, or too long": {Kind: Want, Size: (maxKeys + 1) * keySize},
		"a bad or repeated stall":             {Kind: Stalled, Tag: AnyTag},
	} {
		w := newWorld(smallSizes, 4, 0)
		scripted(t, w, func() {
			receive := w.postAt0(doRecvNew, 1, AnyTag)
			if err := w.machines[0].Receive(1, &f, nil); err == nil || !strings.Contains(err.Error(), problem) {
				t.Errorf("%+v gives %v, want %q", f, err, problem)
			}
			w.do(action{verb: doDie, rank: 1})
			w.runUntilQuiet()
			require(receive.err != nil, "the receive does not fail")
			w.auditEnd()
		})
	}
}

// A held send's key has the channel where other keys have the source, so a channel must never act as AnySource.
func TestWantForAnImpossibleChannelMatchesNothing(t *testing.T) {
	w := newWorld(smallSizes, 0, 0)
	for tag := range 2 * unindexedScanDepth {
		w.sendTo0(1, tag)
	}
	channel := int32(AnySource)
	pattern := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(channel)), 2*unindexedScanDepth-1)
	if err := w.machines[1].Receive(0, &Frame{Kind: Want, Size: keySize}, pattern); err != nil {
		t.Fatal(err)
	}
	if answers := w.wires[1][0].pieces; answers[len(answers)-1].head.Kind != None {
		t.Errorf("the answer is %+v", answers[len(answers)-1].head)
	}
}
