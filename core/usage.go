package core

import (
	"context"

	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/inspect"
)

// Usage is one counter of a subject's.
type Usage struct {
	Quota
	Algorithm string
	// Key has each part with its value, as in "ip=192.0.2.1".
	Key []string
	// Used says that something is spent, and Shared that all clients spend it.
	Used, Shared bool
}

// Usage reads every counter of the configuration that the subject determines:
// those of its own, and those that all clients share. It covers inline limits
// too; under a prefix rule, only those of Subject.Endpoint. It changes nothing.
func (e *Engine) Usage(ctx context.Context, s Subject) ([]Usage, error) {
	return e.survey(ctx, &s, false)
}

// ResetAll forgets the counters that Usage finds, except the shared ones, and
// returns those that were in use.
func (e *Engine) ResetAll(ctx context.Context, s Subject) ([]Usage, error) {
	return e.survey(ctx, &s, true)
}

func (e *Engine) survey(ctx context.Context, s *Subject, reset bool) (all []Usage, err error) {
	var c decide.Client
	if err := s.describe(ctx, e.inner(), &c); err != nil {
		return nil, err
	}
	found, err := inspect.Survey(e.inner(), &c, reset)
	for _, u := range found {
		all = append(all, Usage{Quota: quotaOf(&u.Check), Algorithm: u.Tier.Policy.Algorithm.Name, Key: u.Key, Used: u.Used(), Shared: u.Shared})
	}
	return all, err
}
