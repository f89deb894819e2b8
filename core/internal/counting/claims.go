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

// claim calls Won outside the sender, as that is the application's code and may use the engine.
func (f *failover) claim(_ context.Context, claims []*notice.Claim) {
	if f.pendingClaims.Load() >= maxPendingClaims {
		return
	}
	jobs := make([]sender.Job, len(claims))
	answers := make([]chan store.Op, len(claims))
	for i, claim := range claims {
		claim.Op.Key = slices.Clone(claim.Op.Key) // the job may outlast its request
		answers[i] = make(chan store.Op, 1)
		jobs[i] = &claimJob{op: claim.Op, answer: answers[i]}
	}
	f.sender.Deliver(jobs, 1, f.sender.Patience())

	for i, claim := range claims {
		if len(answers[i]) > 0 {
			f.awaitAnswer(claim, answers[i])
			continue
		}
		f.pendingClaims.Add(1)
		go func() {
			defer f.pendingClaims.Add(-1)
			f.awaitAnswer(claim, answers[i])
		}()
	}
}

func (f *failover) awaitAnswer(claim *notice.Claim, answered <-chan store.Op) {
	var answer store.Op
	select {
	case answer = <-answered:
	case <-f.sender.Stopped():
		if len(answered) == 0 {
			return
		}
		answer = <-answered
	}
	switch {
	case answer.Err == nil:
		claim.Answered(&answer)
	case errors.Is(answer.Err, store.ErrBug):
		f.log.Seldom(slog.LevelError, "", "the store cannot keep track of notices, so none is sent", slog.Any("error", answer.Err))
	}
}

// claimJob is a sender.Job that is over once the store has answered.
type claimJob struct {
	sender.Ticket
	op     store.Op
	answer chan<- store.Op
}

func (j *claimJob) Next() (store.Verb, store.Op, sender.State) {
	return store.Adjust, j.op, sender.Ready
}

func (j *claimJob) Note(answer *store.Op) (more bool) {
	if answer.Err != nil && isOutage(answer.Err) {
		return true
	}
	j.answer <- *answer
	return false
}
