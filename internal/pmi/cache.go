package pmi

import "sync"

// Cache is a proxy between a node's ranks and the Server, which forwards only the first get of each key. All ranks get the
// same few large values, so without a cache the server would send each value once for every rank. It is safe for concurrent use.
type Cache struct {
	mu        sync.Mutex
	replies   map[string]string // by request: the successful replies since the last barrier
	waiters   map[string][]int  // by request that the server has yet to answer: the ranks that wait for the reply
	forwarded map[int]string    // by rank: the get that was forwarded in that rank's name
}

// Request takes a rank's request. It returns the reply if that is cached, and whether the request must go to the server.
// If it returns neither, the rank waits for the reply to another rank's identical request.
func (c *Cache) Request(rank int, line string) (reply string, forward bool) {
	if parse(line)["cmd"] != "get" || IsFailureNotice(line) {
		return "", true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply, known := c.replies[line]; known {
		return reply, false
	}
	if c.waiters == nil {
		c.replies, c.waiters, c.forwarded = map[string]string{}, map[string][]int{}, map[int]string{}
	}
	c.waiters[line] = append(c.waiters[line], rank)
	if len(c.waiters[line]) > 1 {
		return "", false
	}
	c.forwarded[rank] = line
	return "", true
}

// Reply takes the server's reply to a rank, and returns all the ranks that must receive the reply.
func (c *Cache) Reply(rank int, line string) []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := parse(line)
	request, wasGet := c.forwarded[rank]
	if !wasGet {
		if reply["cmd"] == "barrier_out" { // a put before the barrier may have changed a value
			clear(c.replies)
		}
		return []int{rank}
	}
	if !reply.failed() {
		c.replies[request] = line
	}
	ranks := c.waiters[request]
	delete(c.waiters, request)
	delete(c.forwarded, rank)
	return ranks
}
