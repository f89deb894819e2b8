package fallback

import (
	"cmp"
	"sync"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/store"
)

// Unknown stands for other servers' open charges where an answer may have some, but does
// not say how many. The copy then rises by no more than this process has just added.
const Unknown = -1

// copier copies the answers for some of the counters, one at a time.
type copier struct {
	sync.Mutex
	// latest is the newest answer that it has copied. Parallel requests get theirs in any order.
	latest struct {
		hash      uint64
		now, used int64
	}

	// These are the arguments of Change, which would otherwise cost each answer two allocations.
	verb       store.Verb
	answered   *store.Op
	othersOpen int64
	onlyRaises bool
	ops        [1]store.Op
	compute    func(now int64)
}

// Remember takes over the store's answer to an op with this hash. It leaves out other
// servers' open charges: those may come back, and this process would never hear of it.
func (c *Counters) Remember(verb store.Verb, answered *store.Op, hash uint64, othersOpen int64) {
	defer func() { _ = recover() }() // a custom algorithm's, which its next step reports
	used := UsedAfter(answered)
	cp := &c.copiers[hash%uint64(len(c.copiers))]
	cp.Lock()
	defer cp.Unlock()

	latest := &cp.latest
	sameCounter := latest.hash == hash
	older := sameCounter && answered.Now < latest.now
	if older && othersOpen != Unknown {
		return
	}
	// Of two Takes at one instant, the one that leaves more came first.
	cp.onlyRaises = sameCounter && answered.Now == latest.now && verb == store.Take && used < latest.used
	if !older && !cp.onlyRaises {
		latest.hash = hash
		latest.now = answered.Now
		latest.used = used
	}
	cp.verb = verb
	cp.answered = answered
	cp.othersOpen = othersOpen
	cp.ops[0].Counter = hash // in memory, that names the counter without a key
	cp.ops[0].Policy = answered.Policy
	cp.ops[0].Rule = answered.Rule
	c.memory.Change(cp.ops[:], cp.compute)
}

// takeOver replaces the local state by the answer's.
func (cp *copier) takeOver(now int64) {
	op, rule := &cp.ops[0], cp.answered.Rule
	op.Outcome = StateOf(cp.answered, cmp.Or(cp.answered.Now, now))
	if cp.othersOpen == 0 && !cp.onlyRaises {
		return
	}

	local := store.Op{Rule: rule, Outcome: rule.Algorithm.Step(rule, op.Loaded, now, 0)}
	localUse := UsedAfter(&local)
	storeUse := UsedAfter(cp.answered)
	leftOut := cp.othersOpen
	if leftOut == Unknown {
		leftOut = storeUse - (localUse + cp.ownChange())
	}
	leftOut = min(leftOut, storeUse)
	if leftOut > 0 {
		op.Outcome = rule.Algorithm.Adjust(rule, op.Outcome.State, now, op.Outcome.Stamp, -leftOut)
	}
	op.Outcome.Write = !cp.onlyRaises || storeUse-leftOut > localUse
}

// ownChange returns by how much the answered op has changed the counter, at most.
func (cp *copier) ownChange() int64 {
	if cp.verb == store.Peek {
		return 0
	}
	return cp.answered.Cost
}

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
