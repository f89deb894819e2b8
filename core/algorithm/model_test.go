package algorithm_test

import (
	"math/big"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
)

// model is an algorithm as its description reads, with exact fractions and
// nothing ever forgotten. free is the units that fit at now.
type model interface {
	free(now int64) *big.Rat
	admit(now, cost int64)
	reject(now int64)
}

func newModel(r *algorithm.Rule) model {
	switch r.Algorithm {
	case algorithm.SlidingWindow:
		return &slidingModel{Rule: r, used: map[int64]int64{}}
	case algorithm.MovingWindow:
		return &movingModel{Rule: r}
	case algorithm.TokenBucket:
		return &bucketModel{Rule: r, tokens: whole(r.Capacity)}
	default:
		return &windowModel{Rule: r}
	}
}

func whole(n int64) *big.Rat { return big.NewRat(n, 1) }

func scaled(a, b, c int64) *big.Rat { return new(big.Rat).Mul(whole(a), big.NewRat(b, c)) }

type windowModel struct {
	*algorithm.Rule
	start, end, used int64
}

func (m *windowModel) free(now int64) *big.Rat {
	if now >= m.end {
		return whole(m.Limit)
	}
	return whole(m.Limit - m.used)
}

func (m *windowModel) admit(now, cost int64) {
	if now >= m.end {
		m.start, m.end, m.used = now, now+m.Interval, 0
		switch at := time.UnixMicro(now).UTC(); m.Align {
		case algorithm.AlignClock:
			m.end = at.Truncate(time.Duration(m.Interval)*time.Microsecond).UnixMicro() + m.Interval
		case algorithm.AlignMonth:
			m.end = at.Truncate(24*time.Hour).AddDate(0, 0, 1-at.Day()).AddDate(0, 1, 0).UnixMicro()
		case algorithm.AlignNone:
		}
	}
	m.used += cost
}

func (m *windowModel) reject(now int64) {
	if end := min(now+m.Interval, m.start+m.MaxLockout); m.Algorithm == algorithm.ElasticWindow && end > m.end {
		m.end = end
	}
}

type slidingModel struct {
	*algorithm.Rule
	used   map[int64]int64 // by the window's number
	newest int64
}

func (m *slidingModel) free(now int64) *big.Rat {
	now = max(now, m.newest*m.Interval)
	window := now / m.Interval
	previous := scaled(m.used[window-1], (window+1)*m.Interval-now, m.Interval)
	return previous.Sub(whole(m.Limit-m.used[window]), previous)
}

func (m *slidingModel) admit(now, cost int64) {
	m.newest = max(m.newest, now/m.Interval)
	m.used[m.newest] += cost
}

func (*slidingModel) reject(int64) {}

type movingModel struct {
	*algorithm.Rule
	times, costs []int64
	newest       int64
}

func (m *movingModel) free(now int64) *big.Rat {
	free := m.Limit
	for i, at := range m.times {
		if max(now, m.newest)-at < m.Interval {
			free -= m.costs[i]
		}
	}
	return whole(free)
}

func (m *movingModel) admit(now, cost int64) {
	m.newest = max(m.newest, now)
	m.times, m.costs = append(m.times, m.newest), append(m.costs, cost)
}

func (*movingModel) reject(int64) {}

type bucketModel struct {
	*algorithm.Rule
	tokens *big.Rat
	at     int64
}

func (m *bucketModel) free(now int64) *big.Rat {
	tokens := scaled(max(now-m.at, 0), m.Limit, m.Interval)
	if tokens.Add(tokens, m.tokens).Cmp(whole(m.Capacity)) > 0 {
		return whole(m.Capacity)
	}
	return tokens
}

func (m *bucketModel) admit(now, cost int64) {
	m.tokens, m.at = new(big.Rat).Sub(m.free(now), whole(cost)), max(m.at, now)
}

func (*bucketModel) reject(int64) {}
