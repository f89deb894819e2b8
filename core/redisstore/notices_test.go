package redisstore_test

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/servertest"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// inbox collects the notices of any number of servers.
type inbox struct {
	mu     sync.Mutex
	events []core.Event
}

func (in *inbox) observe(cfg *core.Config) {
	cfg.Observer.Threshold = func(e core.Event) {
		in.mu.Lock()
		defer in.mu.Unlock()
		in.events = append(in.events, e)
	}
}

func (in *inbox) percents() (all []int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, e := range in.events {
		all = append(all, e.Percent)
	}
	slices.Sort(all)
	return all
}

const noticeAtEight = "policies: {p: {rate: 10/month, key: identity, notifyAt: [80%]}}"

func TestAShareThatIsReachedInAnOutageSendsItsNotice(t *testing.T) {
	t.Parallel()
	var in inbox
	p := servertest.StartPair(t, redistest.Start(t), noticeAtEight, in.observe)
	p.CutOff.Outcomes(7, "ann")
	p.InAnOutage(func() { p.CutOff.TakeAs("ann", "p") })
	require.Empty(t, in.percents())

	p.Other.TakeAs("ann", "p")
	p.CutOff.TakeAs("ann", "p")
	assert.Equal(t, []int{80}, in.percents())
}

func TestANoticeOutlastsTheLossOfItsClaimsReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory-policy volatile-lru")
	var in inbox
	link := redistest.StartProxy(t, server.Addr, 0)
	var armed atomic.Bool
	loseTheClaim := func(cfg *core.Config) {
		cfg.Observer.StoreCall = func(time.Duration) {
			if armed.Swap(false) { // the charge has been answered, and the claim comes next
				link.LoseNextReply()
			}
		}
	}
	s := start(t, redisstore.Store{URL: "redis://" + link.Addr}, noticeAtEight, in.observe, loseTheClaim)
	s.Outcomes(7, "ann")
	redistest.Await(t, "the warning that ends connecting", func() bool { return s.Log.Count("may evict") == 1 })
	s.AwaitDelivery() // connecting may have taken longer than the timeout
	armed.Store(true)
	s.TakeAs("ann", "p")
	require.Empty(t, in.percents())

	start(t, servertest.ByDefault(server), noticeAtEight, in.observe).TakeAs("ann", "p")
	redistest.Await(t, "the notice", func() bool { return len(in.percents()) > 0 })
	s.TakeAs("ann", "p")
	assert.Equal(t, []int{80}, in.percents())
}

func TestRequestsAboveAShareSeldomAskForItsClaim(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var in inbox
	s := start(t, on(server), "{onStoreFailure: deny, policies: {p: {rate: 10000/month, key: identity, notifyAt: [1%]}}}", in.observe)
	s.Outcomes(100, "ann")
	before := server.ScriptCalls()
	s.Outcomes(200, "ann")
	assert.EqualValues(t, 202, server.ScriptCalls()-before, "one more for each percent")
	assert.Equal(t, []int{1}, in.percents())
}

// A request that another slot's policy rejects is charged and refunded, and so crosses the
// share in place of the one that stays.
func TestNoNoticeIsLostToARaceOnACluster(t *testing.T) {
	t.Parallel()
	var in inbox
	s := start(t, redisstore.Store{URL: redistest.StartCluster(t).URL(), Mode: redisstore.Cluster, Timeout: patient}, `
onStoreFailure: deny
policies:
  p: {rate: 10/month, key: identity, notifyAt: [10%]}
  once: {rate: 1/month, key: ip}`, in.observe)
	for i := range 200 {
		subject := core.Subject{Identity: core.Identity{ID: fmt.Sprint(i)}, IP: netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})}
		outcomes := parallel(4, func(int) core.Decision {
			d, err := s.Take(t.Context(), subject, "p", "once")
			assert.NoError(t, err)
			return d
		})
		require.Equal(t, 1, outcomes[core.Allowed])
	}
	customers := map[string]int{}
	for _, e := range in.events {
		customers[e.Identity]++
	}
	assert.Len(t, customers, 200)
	assert.Len(t, in.events, 200)
}

func TestTheCallThatCrossesAShareTimesOut(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var in inbox
	s := start(t, servertest.ByDefault(server), noticeAtEight, in.observe)
	s.Outcomes(7, "ann")
	servertest.Freeze(server, func() { s.TakeAs("ann", "p") })
	s.AwaitDelivery()
	s.Outcomes(2, "ann")
	assert.Equal(t, []int{80}, in.percents())
}

func TestALateNoticeMayUseTheEngine(t *testing.T) {
	t.Parallel()
	link := redistest.StartProxy(t, redistest.Start(t).Addr, 0)
	var s service
	var calls atomic.Int64
	used := make(chan int64, 1)
	s = start(t, redisstore.Store{URL: "redis://" + link.Addr}, noticeAtEight, func(cfg *core.Config) {
		cfg.Observer.StoreCall = func(time.Duration) {
			if calls.Add(1) == 8 { // the claim is cut off, and comes to be sent with the counter's backlog
				link.Refuse(true)
			}
		}
		cfg.Observer.Threshold = func(e core.Event) { used <- 10 - s.Left(e.Identity, "p") }
	})
	s.Outcomes(10, "ann")
	require.Empty(t, used, "the notice is late")
	link.Refuse(false)
	select {
	case n := <-used:
		assert.InDelta(t, 10, n, 2)
	case <-time.After(20 * time.Second):
		require.FailNow(t, "the notice hangs")
	}
}
