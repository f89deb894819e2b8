package pgstore

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/storing/records"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
	"github.com/ratelimit/ratelimit/core/store"
)

const day = int64(24 * time.Hour / time.Microsecond)

// randomTake has a few counters of each kind of window, with terms that change between requests.
func randomTake(random *rand.Rand, now int64) *request {
	var ops []store.Op
	for _, kind := range random.Perm(4)[:1+random.IntN(3)] {
		limit := 4 + random.Int64N(2)
		rule := &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: limit, Capacity: limit, Interval: 10 * day, Align: algorithm.Alignment(kind)}
		rule.Soft = random.IntN(10) == 0
		if rule.Align == algorithm.AlignOther {
			anchor := []int64{0, 0, 0, 0, 3 * day, 10 * day, -10 * day, 25 * day}[random.IntN(8)]
			start := now - now%rule.Interval - anchor
			rule.Ends = [3]int64{start, start + rule.Interval, start + 2*rule.Interval}
		}
		client := []byte{byte(random.IntN(4))}
		ops = append(ops, store.Op{Counter: uint64(kind), Key: client, Rule: rule, Cost: random.Int64N(3), Shadow: random.IntN(5) == 0})
	}
	return newRequest(store.Take, ops)
}

func realTime() int64 { return time.Now().UnixMicro() }

func openCounters(t *testing.T, env store.Env) *counters {
	env.Logger = slog.New(slog.DiscardHandler)
	opened, err := Store{URL: pgtest.Start(t).URL(), Timeout: 20 * time.Second}.Open(env)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, opened.Close()) })
	return opened.(*counters)
}

// The answers come from Go, so what has to agree is the table.
func TestTheShortcutStoresWhatGoComputes(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
	c := openCounters(t, store.Env{Now: func() int64 { return now }, ClockSet: true})
	do := func(w way, requests []*request) {
		require.NoError(t, c.forCounters(func(ctx context.Context, s *session) error { return w(ctx, s, requests) }))
	}

	random := rand.New(rand.NewPCG(1, 2))
	model := map[key]algorithm.State{}
	applyToModel := func(req *request) {
		want := newRequest(store.Take, req.asked)
		for i, k := range want.keys {
			want.ops[i].Loaded = model[k]
		}
		store.Compute(store.Take, want.ops, now)
		for i, k := range want.keys {
			require.Equal(t, want.ops[i].Outcome, req.ops[i].Outcome)
			if want.ops[i].Outcome.Write {
				model[k] = want.ops[i].Outcome.State
			}
		}
	}
	var settled, left int
	for round := range 600 {
		now += []int64{0, 1, day, 3 * day}[random.IntN(4)]
		batch := make([]*request, 1+random.IntN(6))
		for i := range batch {
			batch[i] = randomTake(random, now)
		}
		do(c.takeShortcut, batch)
		for _, req := range batch {
			if req.settled && req.writes() {
				applyToModel(req)
				settled++
			}
		}
		for _, req := range pending(batch) {
			do(c.goLongWay, []*request{req})
			applyToModel(req)
			left++
		}

		tuples, err := c.readAside(t.Context(), query("SELECT encode(key, 'hex'), encode(state, 'hex') FROM ratelimit_counters"))
		require.NoError(t, err)
		table := map[key]algorithm.State{}
		for _, row := range tuples {
			table[key(bytesIn(row[0]))], _ = records.Parse(bytesIn(row[1]), false)
		}
		require.Equal(t, model, table, "round %d", round)
	}
	require.Greater(t, settled, left, "most take the shortcut")
	require.Greater(t, left, 50, "and the others are tried too")
}

func TestTheShortcutReplacesAForeignValue(t *testing.T) {
	t.Parallel()
	c := openCounters(t, store.Env{Now: realTime})

	const soon, one, zero, huge, negative = "0010000000000000", "0000000000000001", "0000000000000000", "7fffffffffffffff", "ffffffffffffffff"
	for i, foreign := range []string{"", "ff", soon + one, soon + one + zero + "00", huge + one + zero, negative + one + zero, soon + huge + zero, soon + negative + zero, soon + one + huge} {
		ops := []store.Op{{Key: []byte{byte(i)}, Cost: 1, Rule: &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 2, Capacity: 2, Interval: day}}}
		_, err := c.writeAside(t.Context(), query(fmt.Sprintf(`INSERT INTO ratelimit_counters VALUES ('\x%x', '\x%s', 'infinity')`, keyOf(&ops[0]), foreign)))
		require.NoError(t, err)
		for _, allowed := range []bool{true, true, false} {
			require.NoError(t, c.Apply(t.Context(), store.Take, ops))
			require.NoError(t, ops[0].Err)
			require.Equal(t, allowed, ops[0].Outcome.Allowed, foreign)
		}
	}
}

func TestTheShortcutRoundsAnExpiryAsTheLongWayDoes(t *testing.T) {
	t.Parallel()
	c := openCounters(t, store.Env{Now: realTime})
	for i := range int64(2 * expiryStep) {
		rule := &algorithm.Rule{Algorithm: algorithm.FixedWindow, Limit: 2, Capacity: 2, Interval: day + i*time.Second.Microseconds()}
		ops := []store.Op{{Key: []byte{byte(i)}, Cost: 1, Rule: rule}}
		require.NoError(t, c.Apply(t.Context(), store.Take, ops))
		require.NoError(t, ops[0].Err)

		sql := fmt.Sprintf(`SELECT date_part('epoch', expires)::bigint FROM ratelimit_counters WHERE key = '\x%x'`, keyOf(&ops[0]))
		tuples, err := c.readAside(t.Context(), query(sql))
		require.NoError(t, err)
		require.Equal(t, expiryOf(ops[0].Outcome.Expires), numberIn(tuples[0][0]))
	}
}
