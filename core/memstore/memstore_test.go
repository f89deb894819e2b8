package memstore_test

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/limittest"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSuite(t *testing.T) {
	limittest.TestStore(t, func(*testing.T) store.Store { return memstore.Store{} })
}

const hour = 3600e6

// bench is an open store with a hand-driven clock.
type bench struct {
	testing.TB
	store.Counters
	now  int64
	rule algorithm.Rule
	ops  [1]store.Op
	key  [8]byte
}

func open(t testing.TB, maxKeys int) *bench {
	b := &bench{TB: t, now: 1e15, rule: algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 10, Capacity: 10, Interval: hour}}
	var err error
	b.Counters, err = memstore.Store{MaxKeys: maxKeys}.Open(store.Env{Now: func() int64 { return b.now }})
	require.NoError(t, err)
	return b
}

func (b *bench) do(verb store.Verb, client int, cost int64) algorithm.Result {
	binary.BigEndian.PutUint64(b.key[:], uint64(client))
	b.ops[0] = store.Op{Key: b.key[:], Rule: &b.rule, Cost: cost}
	if err := b.Apply(b.Context(), verb, b.ops[:]); err != nil {
		b.Fatal(err)
	}
	return b.ops[0].Outcome.Result
}

func (b *bench) takeEach(from, to int, cost int64) {
	for client := from; client < to; client++ {
		b.do(store.Take, client, cost)
	}
}

func (b *bench) remembered(from, to int) (n int) {
	for client := from; client < to; client++ {
		if b.do(store.Peek, client, 0).Remaining < b.rule.Capacity {
			n++
		}
	}
	return n
}

func (b *bench) stats() store.Stats {
	counted, ok := b.Counters.(store.Reporter)
	require.True(b, ok)
	return counted.Stats()
}

func TestNothingIsDroppedBelowMaxKeys(t *testing.T) {
	b := open(t, 20_000)
	b.takeEach(0, 20_000, 1)
	assert.Equal(t, 20_000, b.remembered(0, 20_000))
	assert.Equal(t, store.Stats{Keys: 20_000}, b.stats())
}

func TestFloodDropsTheSmallestSharesFirst(t *testing.T) {
	for _, maxKeys := range []int{10, 100, 20_000} {
		b := open(t, maxKeys)
		b.takeEach(0, maxKeys*4/10, 10)
		b.takeEach(maxKeys*4/10, maxKeys*8/10, 5)
		b.takeEach(maxKeys, 4*maxKeys, 1)
		assert.Equal(t, maxKeys*8/10, b.remembered(0, maxKeys), "maxKeys %d", maxKeys)
		assert.LessOrEqual(t, b.stats().Keys, int64(maxKeys))
		assert.EqualValues(t, maxKeys*38/10, b.stats().Keys+b.stats().Evictions)
	}
}

func TestExhaustedClientsStayWhileAnythingElseCanGo(t *testing.T) {
	b := open(t, 9000)
	b.takeEach(0, 8999, 10)
	b.takeEach(9000, 9300, 9)
	assert.Equal(t, 8999, b.remembered(0, 8999))
}

func TestRejectedClientsOutlastExhaustedOnes(t *testing.T) {
	b := open(t, 100)
	b.takeEach(0, 50, 10)
	b.takeEach(0, 50, 1)
	b.now++
	b.takeEach(100, 1000, 10)
	assert.Equal(t, 50, b.remembered(0, 50))
}

func TestNewClientIsLimitedInAStoreFullOfBlockedOnes(t *testing.T) {
	b := open(t, 100)
	b.takeEach(0, 100, 10)
	b.takeEach(0, 100, 10)
	assert.True(t, b.do(store.Take, 100, 6).Allowed)
	assert.False(t, b.do(store.Take, 100, 6).Allowed)
}

func TestExpiredCountersGoBeforeLiveOnes(t *testing.T) {
	b := open(t, 20_000)
	b.takeEach(0, 10_000, 10)
	b.now += hour - 1000
	b.takeEach(10_000, 20_000, 1)
	b.now += 1000
	b.takeEach(20_000, 30_000, 2)
	assert.Equal(t, 20_000, b.remembered(10_000, 30_000))
	assert.Zero(t, b.stats().Evictions)
}

func TestExpiredCountersAreSweptWithoutPressure(t *testing.T) {
	b := open(t, 4000)
	b.rule.Algorithm = algorithm.MovingWindow
	b.takeEach(0, 3000, 1)
	b.now += hour
	b.takeEach(3000, 3001, 1)
	assert.EqualValues(t, 1, b.stats().Keys)
}

func TestAnExpiredCounterIsFreshUnderASlowerPlan(t *testing.T) {
	b := open(t, 0)
	b.rule.Algorithm = algorithm.TokenBucket
	b.do(store.Take, 1, 5)
	b.now += hour / 2 // the bucket is full again
	b.rule.Limit = 1
	assert.EqualValues(t, 10, b.do(store.Peek, 1, 0).Remaining)
}

func TestResetLeavesTheOthersFindable(t *testing.T) {
	b := open(t, 4000)
	b.takeEach(0, 4000, 1)
	for client := 0; client < 4000; client += 2 {
		b.do(store.Reset, client, 0)
	}
	assert.Equal(t, 2000, b.remembered(0, 4000))
	assert.EqualValues(t, 2000, b.stats().Keys)
}

func TestNegativeMaxKeysIsRefused(t *testing.T) {
	_, err := memstore.Store{MaxKeys: -1}.Open(store.Env{})
	assert.ErrorContains(t, err, "set at least 1")
}

func BenchmarkFlood(t *testing.B) {
	b := open(t, 0)
	for client := 0; t.Loop(); client++ {
		b.do(store.Take, client, 1)
	}
}
