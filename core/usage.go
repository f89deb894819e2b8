package core

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
)

// Usage is one counter of a subject's.
type Usage struct {
	Quota
	Algorithm string
	// Key has each part with its value, as in "ip=192.0.2.1".
	Key []string
	// Used says that something is spent; Quota.Used says how much. Shared says that all clients spend it.
	Used, Shared bool
	// PeriodEnd is when an aligned or anchored window ends.
	PeriodEnd time.Time
}

// Usage reads every counter of the configuration that the subject determines:
// those of its own, and those that all clients share. It covers inline limits
// too; under a prefix rule, only those of Subject.Endpoint. It changes nothing.
func (e *Engine) Usage(ctx context.Context, s Subject) ([]Usage, error) {
	var c decide.Client
	if err := s.describe(ctx, e.inner(), &c); err != nil {
		return nil, err
	}
	found, err := inspect.Survey(e.inner(), &c)
	return publicUsage(found), err
}

// ResetAll forgets the counters that Usage finds, and returns those that were in
// use. Those that others share, as an organisation's or a network's, are left to Reset.
func (e *Engine) ResetAll(ctx context.Context, s Subject) ([]Usage, error) {
	var c decide.Client
	if err := s.describe(ctx, e.inner(), &c); err != nil {
		return nil, err
	}
	cleared, _, err := inspect.Reset(e.inner(), &c, nil, false)
	return publicUsage(cleared), err
}

func publicUsage(found []inspect.Usage) (all []Usage) {
	for _, u := range found {
		all = append(all, Usage{Quota: quotaOf(&u.Check), Algorithm: u.Tier.Policy.Algorithm.Name, Key: u.Key, Used: u.InUse(), Shared: u.Shared, PeriodEnd: u.PeriodEnd})
	}
	return all
}
