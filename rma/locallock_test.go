package rma

import "testing"

func TestALockAllStandsBackOnceForAllItsTargets(t *testing.T) {
	call := lockCall{kind: Shared, all: true}
	first, second := localLock{joins: joinsBeforeBackoff}, localLock{joins: joinsBeforeBackoff}
	for joined := false; !joined; {
		joined, _ = first.mayJoin(&call)
	}
	if joined, wait := second.mayJoin(&call); !joined || first.backoffs != 1 {
		t.Errorf("after %d stand-backs at the first target, it waits %v at the second", first.backoffs, wait)
	}
}
