package pmi

import (
	"fmt"
	"net/url"
	"sort"
	"strconv"
	"strings"
)

// Phase is how far a rank has come in the protocol.
type Phase int

// The phases of a rank. A rank is Absent until it sends init, and may stay so, because not every program speaks PMI.
const (
	Absent Phase = iota
	Joined
	InBarrier
	Finalized
)

// AbortError is a rank's request to end the job.
type AbortError struct {
	Code    int
	Message string
}

func (e *AbortError) Error() string {
	if e.Message == "" {
		return fmt.Sprintf("aborted the job with code %d", e.Code)
	}
	return fmt.Sprintf("aborted the job with code %d: %q", e.Code, e.Message)
}

// Server is the key-value store and the barrier of one job. It does no I/O and is not safe for concurrent use.
type Server struct {
	name      string
	reply     func(rank int, line string)
	phases    []Phase
	waiting   int // ranks that are InBarrier
	values    map[string]string
	appFirsts []int // in a job of several programs (MPMD): the first rank of each program but the first
}

// NewServer serves a job whose nodes hold consecutive ranks, as many as ranksPerNode says.
// It calls reply with each line, newline included, that is to be sent to a rank.
func NewServer(name string, ranksPerNode []int, reply func(rank int, line string)) *Server {
	s := &Server{name: name, reply: reply, values: map[string]string{}}
	size := 0
	blocks := ""
	for node, count := range ranksPerNode {
		size += count
		blocks += fmt.Sprintf(",(%d,1,%d)", node, count)
	}
	s.phases = make([]Phase, size)
	if len(blocks) <= partLen { // a longer mapping is left out, and MPICH then compares host names
		s.values["PMI_process_mapping"] = "(vector" + blocks + ")"
	}
	return s
}

// AddApp says that the ranks from first on run the job's next program.
func (s *Server) AddApp(first int) { s.appFirsts = append(s.appFirsts, first) }

// Phase returns a rank's phase.
func (s *Server) Phase(rank int) Phase { return s.phases[rank] }

// Waiting returns the number of ranks that wait in the barrier.
func (s *Server) Waiting() int { return s.waiting }

// Handle serves one request. An error fails the rank: it is an *AbortError, or a breach of the protocol.
// The error's text reads as the rest of a sentence that begins with the rank.
func (s *Server) Handle(rank int, line string) error {
	request := parse(line)
	switch command := request["cmd"]; {
	case command == "abort":
		return parseAbort(request, line)
	case command == "init":
		s.join(rank, request)
	case s.phases[rank] != Joined:
		return fmt.Errorf("sent a PMI request out of turn: %.80q", strings.TrimSpace(line))
	case command == "get_maxes":
		s.send(rank, "maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d", maxName, maxKey, maxValue)
	case command == "get_appnum":
		s.send(rank, "appnum rc=0 appnum=%d", sort.SearchInts(s.appFirsts, rank+1))
	case command == "get_universe_size":
		s.send(rank, "universe_size rc=0 size=%d", len(s.phases))
	case command == "get_my_kvsname":
		s.send(rank, "my_kvsname rc=0 kvsname=%s", s.name)
	case command == "put":
		s.put(rank, request["key"], request["value"])
	case command == "get":
		s.get(rank, request["key"])
	case command == "barrier_in":
		s.enterBarrier(rank)
	case command == "finalize":
		s.phases[rank] = Finalized
		s.send(rank, "finalize_ack rc=0")
	default:
		return fmt.Errorf("sent a PMI request that is not supported: %.80q", strings.TrimSpace(line))
	}
	return nil
}

func (s *Server) send(rank int, format string, args ...any) {
	s.reply(rank, "cmd="+fmt.Sprintf(format, args...)+"\n")
}

func (s *Server) join(rank int, request message) {
	// MPICH 4.0 needs the explicit rc, and subversion 2 would make 5.0 ask for group barriers.
	const response = "response_to_init pmi_version=1 pmi_subversion=1 "
	switch {
	case request["pmi_version"] != "1":
		s.send(rank, response+"rc=-1 msg=only_PMI-1_is_served")
	case s.phases[rank] != Absent:
		s.send(rank, response+"rc=-1 msg=this_rank_has_already_joined")
	default:
		s.phases[rank] = Joined
		s.send(rank, response+"rc=0 "+peerErrorKey+"=1")
	}
}

func (s *Server) put(rank int, key, value string) {
	if key == "" || len(key) >= maxKey || len(value) >= maxValue {
		s.send(rank, "put_result rc=-1 msg=bad_key_or_value_length")
		return
	}
	s.values[key] = value
	s.send(rank, "put_result rc=0")
}

func (s *Server) get(rank int, key string) {
	if value, ok := s.values[key]; ok {
		s.send(rank, "get_result rc=0 value=%s", value)
	} else {
		s.send(rank, "get_result rc=-1 msg=key_not_found")
	}
}

func (s *Server) enterBarrier(rank int) {
	s.phases[rank] = InBarrier
	s.waiting++
	if s.waiting < len(s.phases) {
		return
	}
	s.waiting = 0
	for waiter := range s.phases {
		s.phases[waiter] = Joined
		s.send(waiter, "barrier_out rc=0")
	}
}

func parseAbort(request message, line string) *AbortError {
	code, err := strconv.Atoi(request["exitcode"])
	if err != nil {
		code = 1
	}
	// The message is the rest of the line: escaped by Client, plain words from MPICH.
	_, text, _ := strings.Cut(strings.TrimSpace(line), " message=")
	if plain, err := url.QueryUnescape(text); err == nil {
		text = plain
	}
	return &AbortError{Code: code, Message: text}
}
