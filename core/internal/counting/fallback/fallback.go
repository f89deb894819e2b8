// Package fallback counts in this process while a store cannot. It takes over
// each answer of the store, so that counting goes on from the last one.
package fallback

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/keyhash"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// Times are in microseconds.
const (
	// skewTolerance keeps the network's delay from moving our clock.
	skewTolerance = 1_000_000
	// For keepLocalFor after counting here, an answer does not undo what was
	// counted: a store that comes and goes must not renew anyone's quota each time.
	keepLocalFor = 10_000_000
)

// changer is the memory store's side of Remember.
type changer interface {
	Change(ops []store.Op, compute func(now int64))
	Stats() store.Stats
}

// Counters is safe for concurrent use. Its memory is bounded as a memory store's is.
type Counters struct {
	*guard.Store
	memory changer
	log    *logbook.Log

	engineNow func() int64
	// skew is how far the store's clock is ahead of the engine's. Its states hold
	// its times, so these counters go by it too.
	skew               atomic.Int64
	lastUsed, lastSeen atomic.Int64

	// latest puts the answers to parallel requests back into the store's order.
	latest [64]answer
}

type answer struct {
	sync.Mutex
	hash           uint64
	now, remaining int64

	// These are the call to change, which would otherwise cost each answer two allocations.
	answered  store.Op
	ops       [1]store.Op
	keepLocal bool
	compute   func(now int64)
}

func (a *answer) takeOver(now int64) {
	op, r := &a.ops[0], a.answered.Rule
	if op.Outcome = StateOf(&a.answered, now); a.keepLocal && r.Algorithm.Step(r, op.Loaded, now, 0).Remaining <= a.answered.Outcome.Remaining {
		op.Outcome.Write = false
	}
}

// New returns empty counters.
func New(env store.Env, log *logbook.Log) *Counters {
	c := &Counters{engineNow: env.Now, log: log}
	env.Now, env.Logger = func() int64 { return c.engineNow() + c.skew.Load() }, slog.New(slog.DiscardHandler)
	c.Store, _ = guard.Open(memstore.Store{}, env, log, guard.Observer{}) // its defaults cannot fail
	for i := range c.latest {
		c.latest[i].compute = c.latest[i].takeOver
	}
	c.memory, _ = c.Counters.(changer)
	return c
}

// Using notes that a request is about to be counted here.
func (c *Counters) Using() {
	c.lastUsed.Store(c.engineNow())
	if evictions := c.memory.Stats().Evictions; c.lastSeen.Swap(evictions) != evictions {
		c.log.Seldom(slog.LevelWarn, "", "there are more clients than this process can count by itself, so those that have used least start afresh; bring the store back")
	}
}

// Remember takes over the store's answers to a call. Those to a Peek may only
// add to what was counted here.
func (c *Counters) Remember(verb store.Verb, ops []store.Op) {
	defer func() { _ = recover() }() // a custom algorithm's, which its next step reports
	now := c.engineNow()
	if skew := ops[0].Now - now; ops[0].Now != 0 && max(skew-c.skew.Load(), c.skew.Load()-skew) > skewTolerance {
		c.skew.Store(skew)
	}
	keepLocal := verb == store.Peek || verb == store.Take && now-c.lastUsed.Load() < keepLocalFor
	for i := range ops {
		if ops[i].Rule.Algorithm != lease.Holders { // others' slots would never be freed here
			c.remember(&ops[i], verb, keepLocal)
		}
	}
}

func (c *Counters) remember(answered *store.Op, verb store.Verb, keepLocal bool) {
	hash, remaining := keyhash.Of(answered.Counter, answered.Key), answered.Outcome.Remaining
	latest := &c.latest[hash%uint64(len(c.latest))]
	latest.Lock()
	defer latest.Unlock()
	if latest.hash == hash && (answered.Now < latest.now || answered.Now == latest.now && verb == store.Take && remaining > latest.remaining) {
		keepLocal = true
	} else {
		latest.hash, latest.now, latest.remaining = hash, answered.Now, remaining
	}

	latest.answered, latest.ops[0], latest.keepLocal = *answered, *answered, keepLocal
	c.memory.Change(latest.ops[:], latest.compute)
}

// StateOf returns an answer as an outcome to save. Where the store did not send
// its state, or that is a whole log, it charges what was used in one go, as early
// as the answer allows.
func StateOf(op *store.Op, now int64) algorithm.Outcome {
	out, r := op.Outcome, op.Rule
	switch used := r.Capacity - out.Remaining; {
	case used <= 0:
		out = algorithm.Outcome{}
	case out.Expires == 0 || r.Algorithm.KeepsLog:
		at := now
		if r.Align == algorithm.AlignNone && !r.Algorithm.HasBurst {
			at += min(out.Reset-r.Interval, 0)
		}
		out = r.Algorithm.Step(r, algorithm.State{}, at, used)
	}
	out.Write = true
	return out
}
