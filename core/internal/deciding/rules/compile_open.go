package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	maxConcurrent = 10_000
	maxWait       = time.Minute
	// loginWait is how long a request waits under countStatus for open charges to come back.
	loginWait = 2 * time.Second
)

func concurrentText(n int64) string { return fmt.Sprint(n, " concurrent") }

// concurrency checks a policy that limits the requests under way.
func concurrency(ms *Mistakes, p *Policy, s store.Store) {
	spec := &p.Spec
	p.Algorithm = lease.Count
	if spec.Rate != "" {
		ms.add(p.at.field("concurrent"), "a policy has either a rate or concurrent; make it two policies, and list both")
	}
	if spec.Algorithm != "" || spec.Align || spec.Burst != 0 || spec.MaxLockout != 0 || spec.Cost != 0 || spec.CostFunc != nil || p.Open {
		ms.add(p.at.field("concurrent"), "each request takes one slot until it ends, so algorithm, align, burst, maxLockout, cost, countStatus and settle mean nothing here; remove them")
	}
	if spec.Lease != 0 && (spec.Lease < time.Second || spec.Lease > time.Hour) {
		ms.add(p.at.field("lease"), "%v is out of range; use 1s to 1h", spec.Lease)
	}
	if _, ok := s.(store.Leaser); !ok {
		ms.add(p.at.field("concurrent"), "the store does not say that it can keep slots; have it implement store.Leaser, or use the memory, Redis or file store")
	} else if err := s.Check(lease.Holders); err != nil {
		ms.add(p.at.field("concurrent"), "%v", err)
	}
}

// concurrentTier returns nil for off and for a bad number.
func concurrentTier(ms *Mistakes, at place, p *Policy, plan Plan) *Tier {
	n := cmp.Or(plan.Concurrent, p.Spec.Concurrent)
	switch {
	case isWord(plan.Rate, "off"):
		return nil
	case plan.Rate != p.Spec.Rate || plan.Burst != p.Spec.Burst:
		ms.add(at, "the policy limits concurrent requests, so its plans do too; write {concurrent: 20}, or off")
		return nil
	case n < 1 || n > maxConcurrent:
		ms.add(at.field("concurrent"), "%d is out of range; use 1 to %d", n, maxConcurrent)
		return nil
	}
	length := cmp.Or(p.Spec.Lease, lease.DefaultLength).Microseconds()
	t := &Tier{Policy: p, Rate: concurrentText(n), Rule: algorithm.Rule{Algorithm: lease.Count, Limit: n, Capacity: n, Interval: length}}
	soften(ms, at, t, plan)
	t.Counter = key.Fingerprint(fmt.Sprintf("%q %q 0 0 %q", p.id, lease.Count.Name, p.Key))
	t.Text = Describe(t)
	return t
}

func waiting(ms *Mistakes, p *Policy) {
	switch at, wait := p.at.field("wait"), p.Spec.Wait; {
	case wait < 0 || wait > maxWait:
		ms.add(at, "%v is out of range; use at most 1m", wait)
	case wait > 0 && p.Spec.Shadow:
		ms.add(at, "a shadow never holds a request up; remove wait until the policy is enforced")
	}
	if p.Spec.Lease != 0 && !p.Concurrent {
		ms.add(p.at.field("lease"), "only a policy with concurrent has a lease; remove it")
	}
	p.Waits = !p.Shadow && p.Patience(true) > 0
}

// Patience returns how long a request waits for the policy in a middleware.
// pending says that it would fit if open charges came back.
func (p *Policy) Patience(pending bool) time.Duration {
	if p.Spec.Wait == 0 && pending && len(p.Spec.CountStatus) > 0 {
		return loginWait
	}
	return p.Spec.Wait
}
