package core

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
	"github.com/ratelimit/ratelimit/core/internal/operating/inspect"
	"github.com/ratelimit/ratelimit/core/store"
)

// Usage is one counter of a subject's.
type Usage struct {
	// Quota has the numbers, such as Used and Remaining.
	Quota
	// Algorithm is the name of the policy's.
	Algorithm string
	// Key has each part with its value, as in "ip=192.0.2.1".
	Key []string
	// Shared says that all clients spend this counter.
	Shared bool
	// PeriodEnd is when an aligned or anchored window ends.
	PeriodEnd time.Time
}

// Usage reads every counter of the configuration that the subject determines:
// those of its own, and those that all clients share. It covers inline limits
// too; under a prefix rule, only those of Subject.Endpoint. It changes nothing.
func (e *Engine) Usage(ctx context.Context, s Subject) ([]Usage, error) {
	var req decide.Request
	if err := s.describe(ctx, opaque.Engine(e), &req); err != nil {
		return nil, err
	}
	readings, err := inspect.Survey(opaque.Engine(e), &req)
	return usageOf(readings), err
}

// ResetAll forgets the counters that Usage finds, and returns those that were in
// use. Those that others share, as an organisation's or a network's, are left to Reset.
func (e *Engine) ResetAll(ctx context.Context, s Subject) ([]Usage, error) {
	var req decide.Request
	if err := s.describe(ctx, opaque.Engine(e), &req); err != nil {
		return nil, err
	}
	cleared, _, err := inspect.Reset(opaque.Engine(e), &req, nil, false)
	return usageOf(cleared), err
}

func usageOf(readings []inspect.Reading) (all []Usage) {
	for _, r := range readings {
		all = append(all, Usage{
			Quota:     r.Quota(),
			Algorithm: r.Tier.Policy.Algorithm.Name,
			Key:       r.Key.Parts,
			Shared:    r.Key.Breadth == store.Everyone,
			PeriodEnd: r.PeriodEnd,
		})
	}
	return all
}
