package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/transport"
)

// epochMessages is the set of sends or receives that end an epoch of Start or Post. It keeps their errors until all
// have finished. Otherwise an error could be lost when a caller's context ends, and the repeated call would succeed.
type epochMessages struct {
	requests []transport.Request
	failures []error
}

func (s *epochMessages) add(r transport.Request) { s.requests = append(s.requests, r) }

func (s *epochMessages) fail(err error) {
	if err != nil {
		s.failures = append(s.failures, windowError(err))
	}
}

// wait returns true and the joined errors once all messages have finished, or false and the error of ctx if that ends
// first.
func (s *epochMessages) wait(ctx context.Context) (done bool, err error) {
	for i, r := range s.requests {
		_, err := r.Wait(ctx)
		if ended(ctx, err) {
			return false, err
		}
		s.requests[i] = transport.Request{}
		s.fail(err)
	}
	return true, s.finish()
}

// test is like wait, but does not block.
func (s *epochMessages) test() (done bool, err error) {
	done, err = transport.TestAll(s.requests)
	if !done {
		return false, err
	}
	s.fail(err)
	return true, s.finish()
}

func (s *epochMessages) finish() error {
	err := errors.Join(s.failures...)
	*s = epochMessages{requests: s.requests[:0]}
	return err
}
