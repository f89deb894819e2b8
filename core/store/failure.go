package store

import (
	"context"
	"errors"
)

// This file has what a store can say about a call that fails. The engine makes good
// afterwards what an outage has hidden, so it wants to know whether the call has run.
// A plain error leaves that open, and the engine then errs in the client's favour.

// Errors that are not outages, and so never let a request through uncounted. A call
// that fails with one of them has changed nothing.
var (
	// ErrBug marks a fault in code. The request gets a 500.
	ErrBug = errors.New("bug")
	// ErrBusy says that too many requests are waiting. The request is counted in
	// memory, or under deny gets a 503.
	ErrBusy = errors.New("too many requests are waiting for the store")
	// ErrFull says that there is no room. The request is counted in memory.
	ErrFull = errors.New("the store is full")
)

// Outages in which the call has changed nothing.
var (
	// ErrSetup marks one that will not end by itself, such as a wrong password. The
	// engine logs it as an error every minute, so its text should name the fix.
	ErrSetup = errors.New("the store's set-up is wrong")
	// ErrNotRun marks any other, such as a refused connection.
	ErrNotRun = errors.New("the call did not run")
)

// Late is the Err of an op that the store has stopped waiting for, but whose reply may
// still come.
type Late struct {
	Cause error
	// Await waits for the reply, until ctx ends. If the op has changed its counter it
	// returns the outcome's Stamp. If not, as in a Take that was rejected, it returns
	// ErrNotRun. Any other error leaves that open.
	Await func(ctx context.Context) (stamp int64, err error)
}

func (l *Late) Error() string { return l.Cause.Error() }

// Unwrap returns the cause.
func (l *Late) Unwrap() error { return l.Cause }

// MayHaveRun reports whether an op with this Err may have changed its counter all the same.
func MayHaveRun(err error) bool {
	if err == nil {
		return false
	}
	if _, late := errors.AsType[*Late](err); late {
		return true
	}
	for _, certain := range []error{ErrNotRun, ErrSetup, ErrFull, ErrBusy, ErrBug} {
		if errors.Is(err, certain) {
			return false
		}
	}
	return true
}
