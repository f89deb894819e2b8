// Package randomrule draws rules, costs and clock steps for property tests, with
// a taste for edges and extremes.
package randomrule

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
)

const maxInterval = int64(rate.MaxInterval / time.Microsecond)

// Source is a seeded stream of choices.
type Source struct{ *rand.Rand }

// New returns the Source for a seed.
func New(seed uint64) Source { return Source{rand.New(rand.NewPCG(seed, 1))} }

// Pick returns one of the values.
func (s Source) Pick(values ...int64) int64 { return values[s.IntN(len(values))] }

// Start returns a time between 2020 and 2036.
func (s Source) Start() int64 { return 1_577_836_800_000_000 + s.Int64N(16*maxInterval) }

// Interval returns a valid interval.
func (s Source) Interval() int64 {
	return s.Pick(1000, 7001, 1e6, 3e6, 60e6, 86400e6, maxInterval, 1000+s.Int64N(maxInterval-1000))
}

// Rule returns a valid rule with this interval.
func (s Source) Rule(a *algorithm.Algorithm, interval int64) *algorithm.Rule {
	most := cmp.Or(a.MaxLimit, rate.MaxLimit)
	limit := min(s.Pick(1, 2, 3, 10, 97, most, 1+s.Int64N(most)), most)
	r := &algorithm.Rule{Algorithm: a, Limit: limit, Interval: interval, Capacity: limit, MaxLockout: interval * s.Pick(1, 2, 10)}
	r.Holder = r.MaxLockout / interval // one of three
	burst := s.Pick(1, limit/2+1, limit*3)
	refillsInTime := burst <= limit || interval <= maxInterval/3
	if a.HasBurst && s.IntN(2) == 0 && burst <= most && refillsInTime {
		r.Capacity = burst
	}
	if a.HasBurst {
		r.Excess = algorithm.Excess(s.IntN(3))
	}
	switch {
	case !a.HasAlign || s.IntN(2) == 0:
	case 86400e6%interval == 0:
		r.Align = algorithm.AlignClock
	case interval > 86400e6:
		r.Align, r.Interval = algorithm.AlignMonth, rate.Month.Microseconds()
	}
	return r
}

// Cost returns a cost from 1 to the rule's capacity.
func (s Source) Cost(r *algorithm.Rule) int64 {
	return s.Pick(1, 1, 1, r.Capacity, r.Capacity/3+1, 1+s.Int64N(r.Capacity), 1+s.Int64N(r.Capacity/20+1))
}

// Elapse returns how far to move the clock; with back, sometimes a negative amount.
// Some hundreds of steps stay within the range of times that algorithms support.
func (s Source) Elapse(interval int64, back bool) int64 {
	step := s.Pick(0, 0, 0, 1, s.Int64N(interval/50), s.Int64N(interval/50), s.Int64N(interval/3))
	if s.IntN(bits.Len64(uint64(interval))/2) == 0 {
		step = s.Pick(interval-1, interval, 2*interval)
	}
	if back && s.IntN(6) == 0 {
		return -step
	}
	return step
}
