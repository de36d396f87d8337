package rma

import "testing"

func TestALockAllStandsBackOnceForAllItsTargets(t *testing.T) {
	call := locking{kind: Shared, all: true}
	first, second := hold{joins: joinsBeforeStandingBack}, hold{joins: joinsBeforeStandingBack}
	for joined := false; !joined; {
		joined, _ = first.mayJoin(&call)
	}
	if joined, wait := second.mayJoin(&call); !joined || first.standBacks != 1 {
		t.Errorf("after %d stand-backs at the first target, it waits %v at the second", first.standBacks, wait)
	}
}
