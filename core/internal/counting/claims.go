package counting

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/ratelimit/ratelimit/core/internal/counting/notice"
	"github.com/ratelimit/ratelimit/core/internal/counting/sender"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file asks for the claims of notices. They are never decided locally, as each
// server would then get them all.

// maxPendingClaims bounds those that wait for the store. A later request asks for the others.
const maxPendingClaims = 10_000

// Claim asks for claims, in the caller's time. One that the store does not answer is asked
// for again in the background, and may be won there.
func (c *Counters) Claim(ctx context.Context, claims []*notice.Claim) { c.backend.claim(ctx, claims) }

func (m *memory) claim(ctx context.Context, claims []*notice.Claim) {
	for _, claim := range claims {
		op := &Op{Op: claim.Op}
		if m.adjust(ctx, []*Op{op}) == nil { // it fails only once it is closed
			claim.Answered(&op.Op)
		}
	}
}

func (f *failover) claim(_ context.Context, claims []*notice.Claim) {
	if f.pendingClaims.Load() >= maxPendingClaims {
		return
	}
	f.pendingClaims.Add(int64(len(claims)))
	jobs := make([]sender.Job, len(claims))
	for i, claim := range claims {
		claim.Op.Key = slices.Clone(claim.Op.Key) // the job may outlast its request
		jobs[i] = &claimJob{claim: claim, failover: f}
	}
	f.sender.Deliver(jobs, 1, f.sender.Patience())
}

// claimJob is a sender.Job that is over once the store has answered.
type claimJob struct {
	sender.Ticket
	claim    *notice.Claim
	failover *failover
}

func (j *claimJob) Next() (store.Verb, store.Op, sender.State) {
	return store.Adjust, j.claim.Op, sender.Ready
}

func (j *claimJob) Note(_ store.Verb, answer *store.Op) (more bool) {
	switch {
	case answer.Err == nil:
		j.claim.Answered(answer)
	case errors.Is(answer.Err, store.ErrBug):
		j.failover.log.Seldom(slog.LevelError, "", "the store cannot keep track of notices, so none is sent", slog.Any("error", answer.Err))
	case isOutage(answer.Err):
		return true
	}
	j.failover.pendingClaims.Add(-1)
	return false
}
