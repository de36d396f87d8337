package rma

import "testing"

func TestALockAllBacksOffOnceForAllItsTargets(t *testing.T) {
	call := lockCall{kind: Shared, all: true}
	var first, second localLock
	first.joins, second.joins = joinsBeforeBackoff, joinsBeforeBackoff
	for joined := false; !joined; {
		joined, _ = first.mayJoin(&call)
	}
	if joined, wait := second.mayJoin(&call); !joined || first.backoffs != 1 {
		t.Errorf("after %d pauses at the first target, it waits %v at the second", first.backoffs, wait)
	}
}
