package match

import "testing"

// cacheSize is far less than the tags that these tests poll.
const cacheSize = cacheLevels * slotsPerLevel

// iprobeFinds reports whether a Iprobe by the receiver finds a message.
func (x *exchange) iprobeFinds(source, tag int) bool {
	_, found, err := x.channel(0).Iprobe(1, source, tag)
	if err != nil {
		x.t.Fatal(err)
	}
	return found
}

// poll calls Iprobe for each tag in turn, receives what it finds, and returns the number of messages. Frames move only
// after every callsPerExchange calls, as when the sender is far away or shares the CPU.
func (x *exchange) poll(source, tags, callsPerExchange int) (received int) {
	for tag := range tags {
		if x.iprobeFinds(source, tag) {
			x.receive(source, tag)
			received++
		}
		if (tag+1)%callsPerExchange == 0 {
			x.run()
		}
	}
	return received
}

func TestIprobeFindsAHeldMessageAmongAnyNumberOfTags(t *testing.T) {
	const tags = 8 * cacheSize
	for _, source := range []int{1, AnySource} {
		for _, callsPerExchange := range []int{64, tags} {
			x := newExchange(t, 0)
			x.channel(1).Send(Buffer{Elem: 1}, 0, 5, false)
			x.run()
			for sweeps := 0; x.poll(source, tags, callsPerExchange) == 0; sweeps++ {
				if sweeps == 200 {
					t.Fatalf("from %d, with %d calls between exchanges, %d sweeps find nothing", source, callsPerExchange, sweeps)
				}
			}
		}
	}
}

func TestIprobeFindsMoreHeldMessagesThanItsCacheHolds(t *testing.T) {
	const tags = 8 * cacheSize
	x := newExchange(t, 0)
	x.sendTags(1, tags)
	for sweeps, left := 0, tags; left > 0; sweeps++ {
		if sweeps == 50 {
			t.Fatalf("%d messages are left after %d sweeps", left, sweeps)
		}
		left -= x.poll(1, tags, 1)
		if m := x.machines[0]; len(m.backgroundProbes.entries) > cacheSize || len(m.declinedOffers.entries) > cacheSize {
			t.Fatalf("the caches hold %d probes and %d offers", len(m.backgroundProbes.entries), len(m.declinedOffers.entries))
		}
	}
}

func TestIprobeFindsAHeldMessageAfterItsCachesHaveFilledWithOthers(t *testing.T) {
	const abandoned = 4 * cacheSize
	x := newExchange(t, 0)
	x.sendTags(1, abandoned/2)
	x.poll(1, abandoned, 1)
	x.channel(1).Send(Buffer{Elem: 1}, 0, abandoned, false)
	x.run()
	x.iprobeFinds(1, abandoned)
	x.run()
	if !x.iprobeFinds(1, abandoned) {
		t.Error("the second Iprobe does not find the message")
	}
}

func TestIprobeOfASilentSenderSendsNoFrames(t *testing.T) {
	x := newExchange(t, 0)
	x.channel(1).Send(Buffer{Elem: 1}, 0, cacheSize, false)
	x.run()
	x.poll(1, cacheSize, 64)
	before := x.frames
	x.poll(1, cacheSize, 64)
	if x.frames != before {
		t.Errorf("the second sweep took %d frames", x.frames-before)
	}
}
