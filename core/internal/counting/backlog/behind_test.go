package backlog_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// slowReply is the memory store, except that one call times out, and its reply takes until the test ends.
type slowReply struct {
	memstore.Store
	store.Counters
	running     context.Context
	timedOut    atomic.Bool
	bansStarted atomic.Int64
}

func (s *slowReply) Open(env store.Env) (_ store.Counters, err error) {
	s.Counters, err = s.Store.Open(env)
	return s, err
}

func (s *slowReply) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	if !s.timedOut.Swap(true) {
		return &store.Late{Cause: context.DeadlineExceeded, Await: func(context.Context) (int64, error) {
			<-s.running.Done()
			return 0, store.ErrNotRun
		}}
	}
	if verb == store.Adjust && ops[0].Rule.Algorithm.Name == "ban" {
		s.bansStarted.Add(1)
	}
	return s.Counters.Apply(ctx, verb, ops)
}

func TestACounterStaysLocalUntilItsUseCanBeDelivered(t *testing.T) {
	slow := &slowReply{running: t.Context()}
	s := servertest.Start(t, slow, "policies: {p: {rate: 3/hour, key: identity, ban: 1d}}")
	assert.Equal(t, []core.Outcome{core.Allowed, core.Allowed, core.Allowed, core.Rejected}, s.Outcomes(4, "ann"))
	assert.False(t, servertest.IsLocal(s.TakeAs("bob", "p")), "the store itself is well")

	assert.Greater(t, s.TakeAs("ann", "p").RetryAfter, 23*time.Hour)
	assert.Zero(t, slow.bansStarted.Load(), "a ban on the local count stays here too")
}
