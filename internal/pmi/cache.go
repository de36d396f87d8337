package pmi

import "sync"

// Cache stands between a node's ranks and the server, and asks for each value once. All ranks get the same few
// values, so without it the server's work would grow with the ranks times the size of those. It is safe for concurrent use.
type Cache struct {
	mu      sync.Mutex
	replies map[string]string // by request, since the last barrier
	askers  map[string][]int  // by request that is with the server: who waits for it
	asked   map[int]string    // the reverse, for the rank that asked first
}

// Request takes a rank's line. It returns the reply if that is known, and whether the line must go to the server.
func (c *Cache) Request(rank int, line string) (reply string, forward bool) {
	if parse(line)["cmd"] != "get" || IsResignation(line) {
		return "", true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply, known := c.replies[line]; known {
		return reply, false
	}
	if c.askers == nil {
		c.replies, c.askers, c.asked = map[string]string{}, map[string][]int{}, map[int]string{}
	}
	if c.askers[line] = append(c.askers[line], rank); len(c.askers[line]) > 1 {
		return "", false
	}
	c.asked[rank] = line
	return "", true
}

// Reply takes the server's reply to a rank, and returns all the ranks that it is for.
func (c *Cache) Reply(rank int, line string) []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := parse(line)
	request, wasGet := c.asked[rank]
	if !wasGet {
		if reply["cmd"] == "barrier_out" { // values may have been put anew
			clear(c.replies)
		}
		return []int{rank}
	}
	if !reply.failed() {
		c.replies[request] = line
	}
	ranks := c.askers[request]
	delete(c.askers, request)
	delete(c.asked, rank)
	return ranks
}
