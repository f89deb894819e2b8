package rules

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/counting/lease"
	"github.com/ratelimit/ratelimit/core/store"
)

const maxConcurrent = 10_000

func concurrentText(n int64) string { return fmt.Sprint(n, " concurrent") }

// checkConcurrent checks a policy that limits the requests under way.
func checkConcurrent(ms *mistakes, p *Policy, s store.Store) {
	spec := &p.Spec
	p.Algorithm = lease.Count
	if spec.Rate != "" {
		ms.add(p.at.field("concurrent"), "a policy has either a rate or concurrent; make it two policies, and list both")
	}
	setsAlgorithm := spec.Algorithm != "" || spec.Align || spec.Burst != 0 || spec.MaxLockout != 0
	setsCost := spec.Cost != 0 || spec.CostFunc != nil || p.Open()
	if setsAlgorithm || setsCost {
		ms.add(p.at.field("concurrent"), "each request takes one slot until it ends, so algorithm, align, burst, maxLockout, cost, countStatus and settle mean nothing here; remove them")
	}
	if _, ok := s.(store.Leaser); !ok {
		ms.add(p.at.field("concurrent"), "the store does not say that it can keep slots; have it implement store.Leaser, or use the memory, Redis, PostgreSQL or file store")
	} else if err := s.Check(lease.Holders); err != nil {
		ms.add(p.at.field("concurrent"), "%v", err)
	}
}

// concurrentTier returns nil for off and for a bad number.
func concurrentTier(ms *mistakes, at place, p *Policy, plan api.Plan) *Tier {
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

func checkLease(ms *mistakes, p *Policy) {
	switch at, length := p.at.field("lease"), p.Spec.Lease; {
	case length == 0:
	case p.Kind != Slots:
		ms.add(at, "only a policy with concurrent has a lease; remove it")
	case length < time.Second || length > time.Hour:
		ms.add(at, "%v is out of range; use 1s to 1h", length)
	}
}
