package counting

import (
	"context"
	"sync"

	"github.com/ratelimit/ratelimit/core/store"
)

// applier calls a store. It reports whether all ops were answered; if not, those that
// failed have an Err.
type applier interface {
	Apply(ctx context.Context, verb store.Verb, ops []store.Op) (answered bool)
}

// batches are scratch space: a store wants its ops side by side, and keeps none.
var batches = sync.Pool{New: func() any { return new([]store.Op) }}

// send applies ops in one call, and returns the first failure. Those that have their
// answer get the status.
func send(ctx context.Context, to applier, verb store.Verb, ops []*Op, status Status) error {
	if len(ops) == 0 {
		return nil
	}
	scratch, _ := batches.Get().(*[]store.Op)
	defer batches.Put(scratch)
	batch := (*scratch)[:0]
	for _, op := range ops {
		batch = append(batch, op.Op)
	}
	*scratch = batch

	answered := to.Apply(ctx, verb, batch)

	// Where one op of a Take or a Peek fails, the others have no answer either.
	independent := verb == store.Adjust || verb == store.Reset
	var failure error
	for i, op := range ops {
		op.Outcome = batch[i].Outcome
		op.Now = batch[i].Now
		op.Err = batch[i].Err
		op.Status = Unasked
		if answered || independent && op.Err == nil {
			op.Status = status
		}
		if failure == nil {
			failure = op.Err
		}
	}
	return failure
}
