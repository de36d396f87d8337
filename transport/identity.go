package transport

// JobID returns a random number that all ranks of a job of several nodes share. It is 0 in a job of one node.
func (e *Endpoint) JobID() uint32 {
	e.lock()
	defer e.unlock()
	return e.publisher.latest.Run
}
