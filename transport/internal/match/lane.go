package match

// Lane returns the lane of an operation's channel, or false for one that Settled made.
func (op *Op) Lane() (int, bool) {
	if op.channel == nil {
		return 0, false
	}
	return int(op.channel.lane), true
}
