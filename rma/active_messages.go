package rma

import (
	"context"
	"errors"

	"github.com/onecopy-hpc/onecopy/transport"
)

// epochMessages are the messages that end an epoch of Start or Post. Their errors are kept until all have finished,
// since a caller that gets the error of its context calls again, and would take that call's nil for success.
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

// wait returns the errors of all the messages, or else false and the error of ctx.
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

// test is wait without the wait.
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
	s.requests, s.failures = s.requests[:0], nil
	return err
}
