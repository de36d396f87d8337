package comm_test

import (
	"slices"
	"testing"

	"github.com/onecopy-hpc/onecopy/comm"
)

// openList is a long list of receives from the rank itself, each with a tag of its own.
type openList struct {
	*rank
	reqs    []comm.Request
	nextTag int
}

func (l *openList) irecv() comm.Request {
	l.nextTag++
	return comm.Irecv(l.Comm, []int64{0}, l.Rank(), l.nextTag-1)
}

func newOpenList(r *rank) *openList {
	l := &openList{rank: r}
	for range 2000 {
		l.reqs = append(l.reqs, l.irecv())
	}
	return l
}

// finish completes the receives with the given tags, in that order.
func (l *openList) finish(tags ...int) {
	for _, tag := range tags {
		l.must(comm.Ssend[int64](l.ctx, l.Comm, nil, l.Rank(), tag))
	}
}

// want checks that WaitAny returns the receive with the given tag, and returns its index.
func (l *openList) want(tag int) int {
	i, status, err := comm.WaitAny(l.ctx, l.reqs)
	l.check(err == nil && status.Tag == tag && l.reqs[i] == comm.Request{}, "got tag %d at %d and %v; want tag %d", status.Tag, i, err, tag)
	return i
}

func TestWaitAnyFollowsALongListThatItsCallerChanges(t *testing.T) {
	changes := map[string]func(l *openList, taken int){
		"refilled":      func(l *openList, taken int) { l.reqs[taken] = l.irecv() },
		"appended to":   func(l *openList, _ int) { l.reqs = append(l.reqs, l.irecv()) },
		"shifted":       func(l *openList, taken int) { l.reqs = append(slices.Delete(l.reqs, taken, taken+1), l.irecv()) },
		"filled afresh": func(l *openList, taken int) { l.reqs[taken], l.reqs[1999] = l.reqs[1999], l.irecv() },
		"copied":        func(l *openList, _ int) { l.reqs = append([]comm.Request{l.irecv()}, l.reqs...) },
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			setting{"shm", comm.DefaultRecvBudget}.run(t, 1, func(r *rank) {
				l := newOpenList(r)
				for round := range 200 {
					l.finish(7 * round)
					change(l, l.want(7*round))
					newest := l.nextTag - 1
					l.finish(newest)
					change(l, l.want(newest))
				}
			})
		})
	}
}

func TestWaitAnyTakesALongListInTheOrderOfFinishing(t *testing.T) {
	setting{"shm", comm.DefaultRecvBudget}.run(t, 1, func(r *rank) {
		l := newOpenList(r)
		order := make([]int, len(l.reqs))
		for i := range order {
			order[i] = i * 779 % len(order)
		}
		for batch := range slices.Chunk(order, 250) {
			_, _, done, err := comm.TestAny(l.reqs)
			r.check(!done && err == nil, "TestAny gave %t, %v", done, err)
			l.finish(batch...)
			for _, tag := range batch {
				r.check(l.want(tag) == tag, "the index is not %d", tag)
			}
		}
		i, _, err := comm.WaitAny(r.ctx, l.reqs)
		r.check(i == -1 && err == nil, "WaitAny on inactive requests gave %d, %v", i, err)
	})
}
