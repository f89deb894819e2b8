// Package fallback counts in this process while a store cannot.
//
// It is a memory store into which each of the real store's answers is copied, so that
// in an outage counting goes on from the last one and nobody gets a fresh quota.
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
	skew atomic.Int64
	// lastUsed is when a request was last counted here.
	lastUsed      atomic.Int64
	evictionsSeen atomic.Int64

	copiers [64]copier
}

// copier copies the answers for some of the counters, one at a time.
type copier struct {
	sync.Mutex
	// latest is the newest answer that it has copied. Parallel requests get theirs in any order.
	latest struct {
		hash      uint64
		now, free int64
	}

	// These are the arguments of Change, which would otherwise cost each answer two allocations.
	answered  store.Op
	ops       [1]store.Op
	keepLocal bool
	compute   func(now int64)
}

// New returns empty counters.
func New(env store.Env, log *logbook.Log) *Counters {
	c := &Counters{engineNow: env.Now, log: log}
	env.Now = func() int64 { return c.engineNow() + c.skew.Load() }
	env.Logger = slog.New(slog.DiscardHandler)
	memory, _ := memstore.Store{}.Open(env) // its defaults cannot fail
	c.memory, _ = memory.(changer)
	c.Store = guard.New(memory, env.Now, log, guard.Observer{})
	for i := range c.copiers {
		c.copiers[i].compute = c.copiers[i].takeOver
	}
	return c
}

// Using notes that a request is about to be counted here.
func (c *Counters) Using() {
	c.lastUsed.Store(c.engineNow())
	evictions := c.memory.Stats().Evictions
	if c.evictionsSeen.Swap(evictions) != evictions {
		c.log.Seldom(slog.LevelWarn, "", "there are more clients than this process can count by itself, so those that have used least start afresh; bring the store back")
	}
}

// Remember takes over the store's answers to a call. Those to a Peek may only
// add to what was counted here.
func (c *Counters) Remember(verb store.Verb, ops []store.Op) {
	defer func() { _ = recover() }() // a custom algorithm's, which its next step reports
	now := c.engineNow()
	if storeNow := ops[0].Now; storeNow != 0 {
		c.followClock(storeNow - now)
	}
	usedLately := now-c.lastUsed.Load() < keepLocalFor
	keepLocal := verb == store.Peek || verb == store.Take && usedLately
	for i := range ops {
		// What requests hold is left out: other servers' slots would never be freed here.
		if a := ops[i].Rule.Algorithm; a != lease.Holders && a != lease.Count {
			c.remember(&ops[i], verb, keepLocal)
		}
	}
}

func (c *Counters) followClock(skew int64) {
	change := skew - c.skew.Load()
	if max(change, -change) > skewTolerance {
		c.skew.Store(skew)
	}
}

func (c *Counters) remember(answered *store.Op, verb store.Verb, keepLocal bool) {
	hash := keyhash.Of(answered.Counter, answered.Key)
	free := freeAfter(&answered.Outcome)
	cp := &c.copiers[hash%uint64(len(c.copiers))]
	cp.Lock()
	defer cp.Unlock()

	latest := &cp.latest
	// Of two Takes at one instant, the one that leaves more came first.
	tiedButEarlier := answered.Now == latest.now && verb == store.Take && free > latest.free
	overtaken := latest.hash == hash && (answered.Now < latest.now || tiedButEarlier)
	if !overtaken {
		latest.hash = hash
		latest.now = answered.Now
		latest.free = free
	}
	cp.answered = *answered
	cp.ops[0] = *answered
	cp.keepLocal = keepLocal || overtaken
	c.memory.Change(cp.ops[:], cp.compute)
}

// takeOver replaces the local state by the answer's. With keepLocal, it does so only
// if the answer leaves less.
func (cp *copier) takeOver(now int64) {
	op, rule := &cp.ops[0], cp.answered.Rule
	op.Outcome = StateOf(&cp.answered, now)
	if cp.keepLocal {
		local := rule.Algorithm.Step(rule, op.Loaded, now, 0)
		op.Outcome.Write = freeAfter(&cp.answered.Outcome) < freeAfter(&local)
	}
}

func freeAfter(out *algorithm.Outcome) int64 { return out.Remaining - out.Debt }

// StateOf returns an answer as an outcome to save. Where the store did not send
// its state, or that is a whole log, it charges what was used in one go, as early
// as the answer allows.
func StateOf(op *store.Op, now int64) algorithm.Outcome {
	out, r := op.Outcome, op.Rule
	used := r.Capacity - out.Remaining
	if r.Soft { // no other rule would admit more than its capacity in one go
		used += out.Debt
	}
	switch {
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
