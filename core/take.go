package core

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/counter"
)

// Take charges all the policies, or none. Each is a policy's name or a rate. An
// outage follows onStoreFailure and shows in the Outcome; an error is a bug.
// It never waits. Slots that it takes are held until Decision.Release, or until ctx ends.
func (e *Engine) Take(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	err = e.decide(ctx, decide.Caller{MayCancel: true}, &s, policies, &d)
	return d, err
}

// Wait is Take that waits, in order of arrival, until the policies have room. If
// ctx would end before that, or too many are waiting, it returns the rejection at
// once. If ctx ends meanwhile, it returns a rejection and ctx's error.
func (e *Engine) Wait(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	if err := ctx.Err(); err != nil {
		return Decision{Outcome: Rejected}, err
	}
	err = e.decide(ctx, decide.Caller{MayCancel: true, Patience: decide.UntilDeadline}, &s, policies, &d)
	if err == nil && !d.Allowed() {
		err = ctx.Err()
	}
	return d, err
}

// Peek answers as Take would, but changes nothing, and reports what is left now.
func (e *Engine) Peek(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	err = e.decide(ctx, decide.Caller{Peek: true}, &s, policies, &d)
	return d, err
}

// decide fills in an empty decision. On an error, that does not allow.
func (e *Engine) decide(ctx context.Context, caller decide.Caller, s *Subject, policies []string, d *Decision) error {
	inner, result := opaque.Engine(e), opaque.Result(d)
	d.Outcome = Unavailable

	req := decide.Request{Caller: caller}
	list := func() ([]rules.Binding, error) { return s.list(ctx, inner, &req, policies) }
	bindings, err := list()
	if err != nil {
		return err
	}
	err = inner.Decide(&req, bindings, result, list)
	if err != nil {
		return err
	}
	if result.Outcome() == Unavailable && inner.Closed() {
		return fmt.Errorf("ratelimit: %w", guard.ErrClosed)
	}

	d.Outcome = result.Outcome()
	if !result.Allows() {
		d.RetryAfter = result.RetryAfter()
	}
	if result.Receipt != nil {
		result.Receipt.ReleaseWith(ctx)
	}
	return nil
}

// list fills in a request about the subject, and returns its policies under the rules in force.
func (s *Subject) list(ctx context.Context, e *engine.Engine, req *decide.Request, policies []string) ([]rules.Binding, error) {
	if err := s.describe(ctx, e, req); err != nil {
		return nil, err
	}
	bindings, err := bindingsOf(req.Rules, policies)
	if err != nil || s.Costs == nil {
		return bindings, err
	}
	return bindings, checkCosts(req, bindings)
}

// Reset forgets what the subject has used of the policies, on every plan, and its bans.
// It returns an error if the store is down; the local fallback is cleared even then.
func (e *Engine) Reset(ctx context.Context, s Subject, policies ...string) error {
	inner := opaque.Engine(e)
	var req decide.Request
	if err := s.describe(ctx, inner, &req); err != nil {
		return err
	}
	bindings, err := bindingsOf(req.Rules, policies)
	if err != nil {
		return err
	}
	var all []*counter.Counter
	for i := range bindings {
		counters, err := inner.Access().Of(&req, &bindings[i])
		if err != nil {
			return err
		}
		all = append(all, counters...)
	}
	if err := inner.Access().Reset(ctx, all); err != nil {
		return fmt.Errorf("ratelimit: resetting: %w", err)
	}
	return nil
}
