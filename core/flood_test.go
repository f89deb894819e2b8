package core_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestAFloodEvictsOnlyItsOwnPolicysCounters(t *testing.T) {
	for _, customers := range []int{10, 600, 900} {
		var log testlog.Log
		cfg := parse(t, "policies: {monthly: {rate: 1000/month, key: identity}, login: {rate: 5/15m, key: identity}, email: {rate: 1/hour, key: identity}}")
		cfg.Store, cfg.Logger = memstore.Store{MaxKeys: 1000}, log.Logger()
		e := start(t, cfg)
		take := func(id string, cost int64, policy string) bool {
			d, err := e.Take(t.Context(), core.Subject{Identity: core.Identity{ID: id}, Cost: cost}, policy)
			require.NoError(t, err)
			return d.Allowed()
		}
		for i := range customers {
			take(fmt.Sprint(i), 900, "monthly")
		}
		logins, late := 0, 0
		for i := range 20_000 {
			take(fmt.Sprint(i), 1, "email")
			if i%50 == 0 && take("guesser", 1, "login") {
				logins++
			}
			if i%1000 == 0 { // customers go on signing up
				take(fmt.Sprint(customers+late), 900, "monthly")
				late++
			}
		}
		assert.Equal(t, 5, logins)
		for i := range customers + late {
			require.EqualValues(t, 100, left(t, e, user(fmt.Sprint(i)), "monthly"), "customer %d of %d", i, customers)
		}
		stats, _ := e.Stats()
		assert.LessOrEqual(t, stats.Keys, int64(1000))
		assert.Regexp(t, `^[^\n]*drops live counters[^\n]*policy=email\n$`, log.String())
	}
}

func TestLogsAreBoundedInBytes(t *testing.T) {
	var log testlog.Log
	cfg := parse(t, "{store: {type: memory, maxLogBytes: 100000}, policies: {small: {rate: 5/hour, algorithm: moving-window}, large: {rate: 1000/hour, algorithm: moving-window, key: identity}}}")
	cfg.Logger = log.Logger()
	e := start(t, cfg)
	describeTake(e, user("ann"), "small")
	for i := range 20_000 {
		_, _ = e.Take(t.Context(), user(fmt.Sprint(i/1000)), "large")
	}
	stats, _ := e.Stats()
	assert.LessOrEqual(t, stats.Keys, int64(1+100_000/24_000))
	assert.EqualValues(t, 4, left(t, e, user("ann"), "small"))
	assert.Equal(t, 1, log.Count("raise maxLogBytes"))
}

func TestAStoreThatComesAndGoesRenewsNoQuota(t *testing.T) {
	var down atomic.Bool
	cfg := parse(t, "default: 100/hour")
	cfg.Logger, cfg.Store = new(testlog.Log).Logger(), hookedStore{hook: func(context.Context, store.Verb, []store.Op) error {
		return map[bool]error{true: store.ErrBusy}[down.Load()]
	}}
	h, passed := before(start(t, cfg), ok), 0
	for i := range 10_000 {
		down.Store(i%50 > 0)
		if get(h, "/").Code == 200 {
			passed++
		}
	}
	assert.Equal(t, 100, passed)
}
