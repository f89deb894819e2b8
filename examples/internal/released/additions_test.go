package released

import (
	"flag"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/store"
)

var recordAdditions = flag.String("record-additions", "", "write this version's slots, bans and the like to a new file")

// customer sends the requests of one identity.
type customer struct {
	t       *testing.T
	engine  *core.Engine
	clock   *clockwork.FakeClock
	subject core.Subject
}

func newCustomer(t *testing.T, s store.Store) *customer {
	cfg, err := config.Load("testdata/additions.yaml")
	require.NoError(t, err)
	clock := clockwork.NewFakeClockAt(written)
	cfg.Store = s
	cfg.Clock = clock
	cfg.OnStoreFailure = core.FailDeny
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return &customer{t, engine, clock, core.Subject{Identity: core.Identity{ID: "ann"}}}
}

func (c *customer) take(policy string) core.Decision {
	d, err := c.engine.Take(c.t.Context(), c.subject, policy)
	require.NoError(c.t, err)
	return d
}

func (c *customer) quota(policy string) core.Quota {
	d, err := c.engine.Peek(c.t.Context(), c.subject, policy)
	require.NoError(c.t, err)
	return slices.Collect(d.Quotas())[0]
}

func TestAdditionsToFormat1Open(t *testing.T) {
	for name, s := range restore(t, "testdata/additions.json").both() {
		t.Run(name, func(t *testing.T) {
			assertAdditionsOpen(t, s)
		})
	}
}

func assertAdditionsOpen(t *testing.T, s store.Store) {
	ann := newCustomer(t, s)
	ann.clock.Advance(time.Second)
	assert.EqualValues(t, 2, ann.quota("slots").Used)
	assert.Equal(t, time.Second, ann.take("open").RetryAfter, "it would fit if the open charge came back")
	assert.EqualValues(t, 40*10+90, ann.quota("shifts").Used)
	assert.EqualValues(t, 20+5, ann.quota("daily").Limit, "an override and a grant")

	require.NoError(t, ann.engine.Reset(t.Context(), ann.subject, "advances"))
	assert.Positive(t, ann.quota("advances").Used, "a reset leaves the advances charged")

	assert.Equal(t, time.Hour-time.Second, ann.take("bans").RetryAfter)
	ann.clock.Advance(time.Hour)
	assert.True(t, ann.take("bans").Allowed())
	assert.Equal(t, 2*time.Hour, ann.take("bans").RetryAfter, "the second ban in a row")

	ann.subject.IP = netip.MustParseAddr("198.51.100.7")
	assert.True(t, ann.take("daily").Blocked())
	ann.subject = core.Subject{Identity: core.Identity{ID: "bob"}}
	assert.True(t, ann.take("daily").Allowed(), "a block that was lifted")
}

func TestRecordAdditions(t *testing.T) {
	if *recordAdditions == "" {
		t.Skip("-record-additions names the file to write")
	}
	all := emptyStores(t)
	for _, s := range all.both() {
		leaveAdditions(t, s)
	}
	all.record(t, *recordAdditions)
}

func leaveAdditions(t *testing.T, s store.Store) {
	ann := newCustomer(t, s)
	for _, policy := range []string{"slots", "slots", "open", "bans", "bans"} {
		ann.take(policy)
	}
	ann.shiftALog()
	ann.overrideAll()
	for range 50 {
		ann.take("advances")
	}
}

// shiftALog settles an early record of a moving window, with many after it.
func (c *customer) shiftALog() {
	var decisions []core.Decision
	for range 40 {
		c.clock.Advance(time.Millisecond)
		decisions = append(decisions, c.take("shifts"))
	}
	require.NoError(c.t, decisions[1].Settle(c.t.Context(), 100))
	c.clock.Advance(written.Sub(c.clock.Now()))
}

func (c *customer) overrideAll() {
	ctx := c.t.Context()
	const day = 24 * time.Hour
	_, err := c.engine.Block(ctx, core.Override{IP: netip.MustParsePrefix("198.51.100.0/24"), For: day, Reason: "scraping", By: "on call"})
	require.NoError(c.t, err)
	_, err = c.engine.Block(ctx, core.Override{Identity: "bob", For: day})
	require.NoError(c.t, err)
	_, err = c.engine.Lift(ctx, core.Override{Identity: "bob"})
	require.NoError(c.t, err)
	_, err = c.engine.Override(ctx, core.Override{Policy: "daily", Identity: "ann", Rate: "20/day", For: day})
	require.NoError(c.t, err)
	_, err = c.engine.Grant(ctx, core.Override{Policy: "daily", Identity: "ann", Units: 5, ID: "goodwill"})
	require.NoError(c.t, err)
}
