package remote

import (
	"context"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/storing/batch"
	"github.com/ratelimit/ratelimit/core/store"
)

// GiveUp fails the ops of a request that has stopped waiting for its batch. That may run all
// the same, so they get a store.Late, by which the engine can refund a charge that it did not
// expect. read fills in their answers once the batch has landed.
func GiveUp[Load any](b *batch.Batch[Load], cause error, verb store.Verb, ops []store.Op, read func([]store.Op) error) {
	changesCounts := verb == store.Take || verb == store.Adjust
	if !changesCounts || b.NeverWritten() {
		guard.SetErr(ops, guard.NotRun(cause))
		return
	}
	sent := slices.Clone(ops) // the caller reuses its own
	for i := range ops {
		ops[i].Err = &store.Late{Cause: cause, Await: func(ctx context.Context) (stamp int64, err error) {
			if err := b.AwaitLanding(ctx); err != nil {
				return 0, err
			}
			answered := slices.Clone(sent)
			if err := read(answered); err != nil {
				return 0, err
			}
			if verb == store.Take && (guard.Rejects(answered) || !answered[i].Outcome.Allowed) {
				return 0, store.ErrNotRun
			}
			return answered[i].Outcome.Stamp, nil
		}}
	}
}
