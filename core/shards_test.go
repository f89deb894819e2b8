package core_test

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// halfDown has the policies that everyone shares on a shard that is down, until its test ends.
type halfDown struct {
	memstore.Store
	running context.Context
}

type halfDownCounters struct {
	store.Counters
	running context.Context
}

func (s halfDown) Open(env store.Env) (store.Counters, error) {
	counters, err := s.Store.Open(env)
	return halfDownCounters{counters, s.running}, err
}

func (halfDownCounters) ShardOf(op *store.Op) int { return int(op.Policy.Breadth) }

func (c halfDownCounters) Apply(ctx context.Context, verb store.Verb, ops []store.Op) error {
	for i := range ops {
		if ops[i].Policy.Breadth == store.Everyone && c.running.Err() == nil {
			ops[i].Err = errors.New("down")
			return nil
		}
	}
	return c.Counters.Apply(ctx, verb, ops)
}

func TestAFailingShardLeavesSlotsOnAnotherExact(t *testing.T) {
	cfg := parse(t, "policies: {all: {rate: 1000/hour, key: global}, slots: {concurrent: 5, key: identity, lease: 1h}}")
	cfg.Store, cfg.Logger = halfDown{running: t.Context()}, slog.New(slog.DiscardHandler)
	e := start(t, cfg)
	for range 10 {
		first, _ := e.Take(t.Context(), user("ann"), "all", "slots")
		second, _ := e.Take(t.Context(), user("ann"), "all", "slots")
		assert.True(t, first.Allowed() && second.Allowed())
		first.Release(t.Context())
		second.Release(t.Context())
	}
	assert.Eventually(t, func() bool { return left(t, e, user("ann"), "slots") == 5 }, 20*time.Second, time.Millisecond)
}

// hastyClock moves on each time that it is read.
type hastyClock struct {
	clockwork.Clock
	readings atomic.Int64
}

func (c *hastyClock) Now() time.Time { return time.Unix(1.9e9, c.readings.Add(1)*100_000) }

func TestALocalWindowThatEndsMidwayAdmitsNothingUncharged(t *testing.T) {
	for _, interval := range []string{"2ms", "3ms", "5ms", "7ms"} {
		cfg := parse(t, "policies: {all: {rate: 1/"+interval+", key: global}, own: {rate: 20/day, key: identity}}")
		cfg.Store, cfg.Logger, cfg.Clock = halfDown{running: t.Context()}, slog.New(slog.DiscardHandler), &hastyClock{Clock: clockwork.NewRealClock()}
		e, admitted := start(t, cfg), 0
		for range 500 {
			if d, _ := e.Take(t.Context(), user("ann"), "all", "own"); d.Allowed() {
				admitted++
			}
		}
		assert.Equal(t, 20, admitted, interval)
	}
}
