package core

import (
	"context"
	"fmt"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/store"
)

// Take charges all the policies, or none. Each is a policy's name or a rate. An
// outage follows onStoreFailure and shows in the Outcome; an error is a bug.
// It never waits. Slots that it takes are held until Decision.Release, or until ctx ends.
func (e *Engine) Take(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	err = e.decide(ctx, store.Take, decide.Taking, &s, policies, &d)
	return d, err
}

// Wait is Take that waits, in order of arrival, until the policies have room. If
// ctx would end before that, or too many are waiting, it returns the rejection at
// once. If ctx ends meanwhile, it returns a rejection and ctx's error.
func (e *Engine) Wait(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	if err = ctx.Err(); err != nil {
		return Decision{Outcome: Rejected}, err
	}
	if err = e.decide(ctx, store.Take, decide.Waiting, &s, policies, &d); err == nil && !d.Allowed() {
		err = ctx.Err()
	}
	return d, err
}

// Peek answers as Take would, but changes nothing, and reports what is left now.
func (e *Engine) Peek(ctx context.Context, s Subject, policies ...string) (d Decision, err error) {
	err = e.decide(ctx, store.Peek, decide.Taking, &s, policies, &d)
	return d, err
}

func (e *Engine) decide(ctx context.Context, verb store.Verb, mode decide.Mode, s *Subject, policies []string, d *Decision) error {
	var c decide.Client
	var space [4]rules.Binding
	var list []rules.Binding
	err := s.describe(ctx, e.inner(), &c)
	if err == nil {
		list, err = limitsOf(c.Rules, policies, space[:0])
	}
	if err == nil && s.Costs != nil && !c.Rules.Unlimited {
		err = checkCosts(s.Costs, list)
	}
	if c.Mode = mode; err == nil && (len(list) == 0 || !e.inner().Overrides().Any() || !e.inner().Screen(verb, &c, d.inner())) {
		err = e.inner().Decide(verb, &c, list, fromhttp.Lookup(s.Request), d.inner())
	}
	if j := e.inner().Journal(); j != nil && err == nil && verb == store.Take {
		if d.inner().Allows() {
			decide.NoteAdmitted(j, &c, d.inner(), 0)
		} else {
			decide.NoteRejected(j, &c, d.inner(), 0, "")
		}
	}
	if d.inner().Receipt() != nil {
		decide.ReleaseWith(ctx, d.inner())
	}
	if d.Outcome == Unavailable && e.inner().Store().Closed() {
		err = fmt.Errorf("ratelimit: %w", guard.ErrClosed)
	}
	if err != nil {
		*d = Decision{Outcome: Unavailable}
	}
	return err
}

// Reset forgets what the subject has used of the policies, on every plan, and its bans.
// It returns an error if the store is down; the local fallback is cleared even then.
func (e *Engine) Reset(ctx context.Context, s Subject, policies ...string) error {
	var c decide.Client
	if err := s.describe(ctx, e.inner(), &c); err != nil {
		return err
	}
	list, err := limitsOf(c.Rules, policies, nil)
	if err != nil {
		return err
	}
	var all []decide.Counter
	for i := range list {
		counters, err := decide.CountersOf(e.inner(), &c, &list[i], fromhttp.Lookup(s.Request))
		if err != nil {
			return err
		}
		all = append(all, counters...)
	}
	if err := decide.Reset(e.inner(), &c, all); err != nil {
		return fmt.Errorf("ratelimit: resetting: %w", err)
	}
	return nil
}
