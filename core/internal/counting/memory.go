package counting

import (
	"context"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
	"github.com/ratelimit/ratelimit/core/store"
)

// memoryStore is what only the memory store has.
type memoryStore interface {
	TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64) (known, allowed bool, free, reset, wait, stamp, now int64)
}

// memory is the backend for the memory store, which has no outages and needs no leases.
type memory struct {
	store    *guard.Store
	shortcut memoryStore
	now      func() int64
	freed    func(hash uint64)
}

func (m *memory) ask(ctx context.Context, verb store.Verb, ops []*Op) error {
	return send(ctx, m.store, verb, ops, Stored)
}

func (m *memory) read(ctx context.Context, ops []*Op) error {
	return send(ctx, m.store, store.Peek, ops, Stored)
}

func (m *memory) adjust(ctx context.Context, ops []*Op) error {
	return send(ctx, m.store, store.Adjust, ops, Stored)
}

func (m *memory) release(charge Charge, units int64) {
	_ = send(context.Background(), m.store, store.Adjust, []*Op{charge.Change(-units)}, Stored) // it fails only once it is closed
	m.freed(charge.waitedFor())
}

func (m *memory) reset(ctx context.Context, ops []*Op) error {
	return send(ctx, m.store, store.Reset, ops, Stored)
}

func (m *memory) close(time.Time) error { return m.store.Close() }

// HasShortcut reports whether TakeKnown may be called.
func (c *Counters) HasShortcut() bool { return c.memory != nil && !c.Closed() }

// TakeKnown is the shortcut: a Take of one counter that exists, by a built-in algorithm
// without a log. It writes the counter's answer to a. For any other counter it reports
// false, with nothing changed.
func (c *Counters) TakeKnown(p *store.Policy, hash uint64, rule *algorithm.Rule, cost int64, a *Answer) (known bool) {
	var began int64
	if c.Store.Timed() {
		began = c.memory.now()
	}
	known, a.Allowed, a.Free, a.Reset, a.Wait, a.Stamp, a.Now = c.memory.shortcut.TakeKnown(p, hash, rule, cost)
	if known && c.Store.Timed() {
		// The store reads the clock once it has its lock, and the rest takes no time.
		c.Store.Took(clock.Duration(max(a.Now-began, 0)))
	}
	return known
}
