package counting

import (
	"context"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/prefetch"
	"github.com/ratelimit/ratelimit/core/store"
)

// prefetching is the backend that answers ops out of advances. The other ops of
// their Take go first, so that a request which those reject spends nothing.
type prefetching struct {
	backend
	advances *prefetch.Table
}

func newPrefetching(next backend, base *failover, o Options) *prefetching {
	return &prefetching{backend: next, advances: prefetch.NewTable(base.applyToAdvances, o.Env.Now)}
}

// applyToAdvances is a prefetch.Apply. No advance is counted locally, but what the store
// has charged in vain, or has not taken back, goes to the backlog like any other.
func (f *failover) applyToAdvances(ctx context.Context, verb store.Verb, raw []store.Op) (answered bool) {
	ops := make([]*Op, len(raw))
	for i := range raw {
		ops[i] = &Op{Op: raw[i], Status: Stored}
	}
	var err error
	if verb == store.Adjust {
		err = f.adjust(ctx, ops)
	} else if err = f.deliverBacklog(ops); err == nil {
		err = f.askStore(ctx, verb, ops)
	}
	for i, op := range ops {
		raw[i] = op.Op
	}
	return err == nil
}

func prefetchable(op *Op) bool { return op.Prefetch && op.Cost > 0 && !op.Rule.Soft }

func (p *prefetching) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	if verb != store.Take || !slices.ContainsFunc(ops, prefetchable) {
		return p.backend.ask(ctx, verb, ops)
	}
	var room [4]*Op
	covered := room[:0]
	var others []*Op
	for _, op := range ops {
		if prefetchable(op) && p.advances.Covers(&op.Op) {
			op.Status = Stored
			covered = append(covered, op)
		} else {
			others = append(others, op)
		}
	}
	if err := p.askStore(ctx, others); err != nil || !passed(others) {
		return err
	}

	var missed []*Op
	for _, op := range covered {
		if p.advances.Spend(&op.Op) {
			op.chargedIn = Stored
		} else { // other requests have spent the advance meanwhile
			missed = append(missed, op)
		}
	}
	return p.askStore(ctx, missed)
}

func (p *prefetching) askStore(ctx context.Context, ops []*Op) error {
	if len(ops) == 0 {
		return nil
	}
	err := p.backend.ask(ctx, store.Take, ops)
	for _, op := range ops {
		if prefetchable(op) && op.Status == Stored {
			p.advances.Learn(&op.Op)
		}
	}
	return err
}

func (p *prefetching) reset(ctx context.Context, ops []*Op) error {
	if err := p.backend.reset(ctx, ops); err != nil {
		return err
	}
	for _, op := range ops {
		if !op.Prefetch {
			continue
		}
		if err := p.advances.AfterReset(ctx, op.Op); err != nil {
			return err
		}
	}
	return nil
}

func (p *prefetching) close(deadline time.Time) error {
	p.advances.Close()
	return p.backend.close(deadline)
}
