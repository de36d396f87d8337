package match

import "testing"

// cacheSize is far less than the tags that these tests poll.
const cacheSize = cacheLevels * slotsPerLevel

// peeks reports whether a Peek by the receiver finds a message.
func (x *exchange) peeks(source, tag int) bool {
	_, found, err := x.channel(0).Iprobe(1, source, tag)
	if err != nil {
		x.t.Fatal(err)
	}
	return found
}

// poll peeks for each tag in turn, receives what it finds, and returns how many messages that was.
// Frames move only after every so many peeks, as they do when the sender is far away or shares the processor.
func (x *exchange) poll(source, tags, peeksPerExchange int) (received int) {
	for tag := range tags {
		if x.peeks(source, tag) {
			x.receive(source, tag)
			received++
		}
		if (tag+1)%peeksPerExchange == 0 {
			x.run()
		}
	}
	return received
}

func TestPeekFindsAHeldMessageAmongAnyNumberOfTags(t *testing.T) {
	const tags = 8 * cacheSize
	for _, source := range []int{1, AnySource} {
		for _, peeksPerExchange := range []int{64, tags} {
			x := newExchange(t, 0)
			x.channel(1).Send(Buffer{Elem: 1}, 0, 5, false)
			x.run()
			for sweeps := 0; x.poll(source, tags, peeksPerExchange) == 0; sweeps++ {
				if sweeps == 200 {
					t.Fatalf("from %d, with %d peeks between exchanges, %d sweeps find nothing", source, peeksPerExchange, sweeps)
				}
			}
		}
	}
}

func TestPeekFindsMoreHeldMessagesThanItCanRemember(t *testing.T) {
	const tags = 8 * cacheSize
	x := newExchange(t, 0)
	x.sendTags(1, tags)
	for sweeps, left := 0, tags; left > 0; sweeps++ {
		if sweeps == 50 {
			t.Fatalf("%d messages are left after %d sweeps", left, sweeps)
		}
		left -= x.poll(1, tags, 1)
		if m := x.machines[0]; len(m.standing.entries) > cacheSize || len(m.remembered.entries) > cacheSize {
			t.Fatalf("%d probes stand, and %d messages are remembered", len(m.standing.entries), len(m.remembered.entries))
		}
	}
}

func TestPeekFindsAHeldMessageAfterItsCachesHaveFilledWithOthers(t *testing.T) {
	const abandoned = 4 * cacheSize
	x := newExchange(t, 0)
	x.sendTags(1, abandoned/2)
	x.poll(1, abandoned, 1)
	x.channel(1).Send(Buffer{Elem: 1}, 0, abandoned, false)
	x.run()
	x.peeks(1, abandoned)
	x.run()
	if !x.peeks(1, abandoned) {
		t.Error("the second Peek does not find the message")
	}
}

func TestPeekingAtASilentSenderSendsNoFrames(t *testing.T) {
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
