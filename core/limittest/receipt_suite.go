package limittest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// This file calls Take, Peek, Wait, Cancel, Settle, Release and Reset in random order,
// on decisions and on copies of them.

const (
	receiptSeeds = 3
	receiptSteps = 120
)

var receiptLimits = map[string]int64{"calls": 5, "tokens": 12, "slots": 2}

// testReceiptsAddUp holds the engine to a ledger. The clock stands still, so under any
// algorithm a counter has exactly what was charged and not given back.
func testReceiptsAddUp(t *testing.T, a *algorithm.Algorithm, newStore NewStore, seed uint64) {
	c := newCaller(t, newStore(t), a, "week", seed)
	for range receiptSteps {
		c.step()
		c.checkLedger()
	}
}

// testReceiptsAgree lets time pass too, and holds the store to the memory store's answers.
func testReceiptsAgree(t *testing.T, a *algorithm.Algorithm, newStore NewStore, seed uint64) {
	got := newCaller(t, newStore(t), a, "minute", seed)
	want := newCaller(t, memstore.Store{}, a, "minute", seed)
	want.policies = got.policies
	for range receiptSteps {
		for _, c := range []*caller{want, got} {
			c.letTimePass()
			c.step()
		}
		require.Equal(t, want.history.String(), got.history.String())
	}
}

// caller is one client of an engine, who keeps a ledger of what it should have been charged.
type caller struct {
	*rand.Rand
	t        *testing.T
	engine   *core.Engine
	clock    impatientClock
	policies []string

	timePasses bool
	held       []heldDecision
	history    strings.Builder
}

// heldDecision is one copy of a decision. All its copies share one line of the ledger.
type heldDecision struct {
	core.Decision
	line *ledgerLine
}

func (d heldDecision) release(ctx context.Context) {
	d.Release(ctx)
	delete(d.line.units, "slots")
	d.line.open = false
}

// ledgerLine has the units that a decision stands charged with, by policy.
type ledgerLine struct {
	units     map[string]int64
	cancelled bool
	// open says that it has an estimate which is not yet settled, cancelled or released.
	open bool
}

func newCaller(t *testing.T, s store.Store, a *algorithm.Algorithm, interval string, seed uint64) *caller {
	c := &caller{Rand: rand.New(rand.NewPCG(seed, 6)), t: t, clock: impatientClock{clockwork.NewFakeClockAt(start)}}
	rate := func(policy string) string { return fmt.Sprint(receiptLimits[policy], "/", interval) }
	policies := map[string]core.Policy{
		"calls":  {Rate: rate("calls"), Algorithm: a.Name},
		"tokens": {Rate: rate("tokens"), Algorithm: a.Name, Settle: true},
	}
	c.policies = []string{"calls", "tokens"}
	if _, ok := s.(store.Leaser); ok {
		policies["slots"] = core.Policy{Concurrent: receiptLimits["slots"], Lease: time.Hour}
		c.policies = append(c.policies, "slots")
	}
	c.engine = newEngine(t, core.Config{Policies: policies, Store: s, OnStoreFailure: core.FailDeny, Clock: c.clock})
	return c
}

func (c *caller) note(what ...string) { fmt.Fprintln(&c.history, strings.Join(what, " ")) }

// step makes one random call.
func (c *caller) step() {
	if len(c.held) == 0 {
		c.take()
		return
	}
	recent := c.held[max(len(c.held)-6, 0):]
	d := recent[c.IntN(len(recent))]
	calls := []func(){
		c.take, c.take, c.take, c.take, c.peek, c.wait, c.reset,
		func() { c.held = append(c.held, d) }, // a copy
		func() { c.cancel(d) },
		func() { c.cancel(d) },
		func() { c.settle(d) },
		func() { c.release(d) },
	}
	calls[c.IntN(len(calls))]()
}

// somePolicies returns one policy or all. One alone takes the engine's shortcut.
func (c *caller) somePolicies() []string {
	if i := c.IntN(len(c.policies) + 1); i < len(c.policies) {
		return c.policies[i : i+1]
	}
	return c.policies
}

func (c *caller) take() { c.ask(c.t.Context(), "Take", c.engine.Take, c.somePolicies()) }
func (c *caller) peek() { c.ask(c.t.Context(), "Peek", c.engine.Peek, c.somePolicies()) }

// wait moves the clock if room comes within the hour. It leaves out the policies whose
// room hangs on other decisions, as nobody would release those meanwhile.
func (c *caller) wait() {
	if c.timePasses {
		c.releaseAll()
	}
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Hour)
	defer cancel()
	c.ask(ctx, "Wait", c.engine.Wait, []string{"calls"})
}

type method func(context.Context, core.Subject, ...string) (core.Decision, error)

func (c *caller) ask(ctx context.Context, name string, call method, policies []string) {
	cost := 1 + c.Int64N(3)
	d, err := call(ctx, core.Subject{Cost: cost}, policies...)
	require.NoError(c.t, err)
	c.note(name, fmt.Sprint(cost, policies, d.Outcome, d.RetryAfter, rateQuotas(d)))

	units := map[string]int64{}
	fits := true
	for _, policy := range policies {
		units[policy] = cost
		if policy == "slots" {
			units[policy] = 1
		}
		fits = fits && c.charged(policy)+units[policy] <= receiptLimits[policy]
	}
	if !c.timePasses {
		require.Equal(c.t, fits, d.Allowed(), &c.history)
	}
	if name == "Peek" || !d.Allowed() {
		units = nil
	}
	c.held = append(c.held, heldDecision{d, &ledgerLine{units: units, open: units["tokens"] > 0}})
}

// rateQuotas leaves out slots, whose number may lag: a shared store frees them in the background.
func rateQuotas(d core.Decision) []core.Quota {
	return slices.DeleteFunc(slices.Collect(d.Quotas()), func(q core.Quota) bool { return q.Concurrent })
}

func (c *caller) cancel(d heldDecision) {
	c.note("Cancel", fmt.Sprint(d.line.units))
	require.NoError(c.t, d.Cancel(c.t.Context()))
	clear(d.line.units)
	d.line.cancelled = true
	d.line.open = false
}

func (c *caller) settle(d heldDecision) {
	total := c.Int64N(6)
	err := d.Settle(c.t.Context(), total)
	c.note("Settle", fmt.Sprint(d.line.units, total, err))
	if _, hasEstimate := d.line.units["tokens"]; hasEstimate {
		require.NoError(c.t, err)
		d.line.units["tokens"] = total
		d.line.open = false
	} else if !d.line.cancelled {
		require.ErrorContains(c.t, err, "nothing to settle")
	}
}

func (c *caller) release(d heldDecision) {
	c.note("Release", fmt.Sprint(d.line.units))
	d.release(c.t.Context())
}

func (c *caller) releaseAll() {
	for _, d := range c.held {
		d.release(c.t.Context())
	}
}

// reset forgets the rates. The ledger then starts afresh, with only the open estimates.
func (c *caller) reset() {
	c.note("Reset")
	require.NoError(c.t, c.engine.Reset(c.t.Context(), core.Subject{}, "calls", "tokens"))
	if c.timePasses {
		return
	}
	var kept []heldDecision
	for _, d := range c.held {
		if d.line.open {
			delete(d.line.units, "calls")
			kept = append(kept, d)
		} else {
			d.release(c.t.Context())
		}
	}
	c.held = kept
}

// letTimePass releases all first. Timers would do that in goroutines of their own, and
// so at no fixed point in the history.
func (c *caller) letTimePass() {
	c.timePasses = true
	if c.IntN(6) == 0 {
		c.releaseAll()
		c.clock.Advance(time.Duration(c.IntN(50)) * time.Second)
	}
}

// charged returns the ledger's sum for a policy.
func (c *caller) charged(policy string) (sum int64) {
	counted := map[*ledgerLine]bool{}
	for _, d := range c.held {
		if !counted[d.line] {
			sum += d.line.units[policy]
		}
		counted[d.line] = true
	}
	return sum
}

func (c *caller) checkLedger() {
	d, err := c.engine.Peek(c.t.Context(), core.Subject{}, "calls", "tokens")
	require.NoError(c.t, err)
	quotas := rateQuotas(d)
	require.Len(c.t, quotas, 2)
	for _, q := range quotas {
		require.Equal(c.t, c.charged(q.Policy), q.Used, "%s, after\n%s", q.Policy, &c.history)
	}
}
