package limittest

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
)

// This file checks what stays open while a request runs: slots, and charges that may come back.

const patience = 20 * time.Second

// serviceOn builds the example app on a store, under a fake clock.
func serviceOn(t *testing.T, newStore NewStore, file string, edit func(*App)) (http.Handler, *core.Engine, *clockwork.FakeClock) {
	clock := clockwork.NewFakeClockAt(start)
	cfg := parse(t, file)
	cfg.Store = newStore(t)
	cfg.OnStoreFailure = core.FailDeny
	cfg.Clock = clock
	app := exampleApp(newEngine(t, cfg))
	if edit != nil {
		edit(&app)
	}
	handler, _ := plainAdapter(app)
	return handler, app.Engine, clock
}

func inParallel(handler http.Handler, s step, n int) map[int]int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	codes := map[int]int{}
	for range n {
		wg.Go(func() {
			code := s.send(handler).Code
			mu.Lock()
			defer mu.Unlock()
			codes[code]++
		})
	}
	wg.Wait()
	return codes
}

func testParallelLogins(t *testing.T, newStore NewStore) {
	handler, _, _ := serviceOn(t, newStore, "default: [{rate: 10/15 minutes, countStatus: 401, wait: 20s}]", ping(func(x Exchange) {
		time.Sleep(10 * time.Millisecond)
		replyAsTold(x)
	}))
	assert.Equal(t, map[int]int{200: 30}, inParallel(handler, step{}, 30))
	assert.Equal(t, map[int]int{401: 10, 429: 190}, inParallel(handler, step{Reply: "401"}, 200))
}

func testDownloadsUnderWay(t *testing.T, newStore NewStore) {
	begun, finish := make(chan struct{}), make(chan struct{})
	handler, _, _ := serviceOn(t, newStore, "default: [{rate: 3/15 minutes, countStatus: 401}]", ping(func(x Exchange) {
		_, _ = io.WriteString(x.Writer, "first")
		begun <- struct{}{}
		<-finish
	}))
	var downloads sync.WaitGroup
	defer downloads.Wait()
	defer close(finish)
	ended := make(chan int, 5)
	for range cap(ended) {
		downloads.Go(func() { ended <- step{}.send(handler).Code })
		select {
		case <-begun:
		case status := <-ended:
			require.FailNow(t, "a download has not begun", status)
		}
	}
	assert.Equal(t, []int{401, 401, 401, 429}, statuses(handler, step{Req: "POST /login", Reply: "401"}, 4))
}

func testRefundedWindow(t *testing.T, newStore NewStore) {
	handler, _, clock := serviceOn(t, newStore, "default: [{rate: 2/hour, countStatus: 401}]", nil)
	require.Equal(t, []int{200}, statuses(handler, step{}, 1))
	clock.Advance(time.Hour - 2*time.Second)
	assert.Equal(t, []int{401, 401}, statuses(handler, step{Reply: "401"}, 2))
	clock.Advance(3 * time.Second)
	assert.Equal(t, []int{429, 429}, statuses(handler, step{Reply: "401"}, 2))
}

func testSlots(t *testing.T, newStore NewStore) {
	var inside atomic.Int64
	leave := make(chan struct{})
	handler, _, clock := serviceOn(t, newStore, "{policies: {streams: {concurrent: 3}}, default: streams}", ping(func(Exchange) {
		inside.Add(1)
		<-leave
	}))
	codes := make(chan map[int]int)
	go func() { codes <- inParallel(handler, step{}, 3) }()
	require.Eventually(t, func() bool { return inside.Load() == 3 }, patience, time.Millisecond)
	step{Want: 429, Retry: "1", Policy: `"streams";q=3;qu="concurrent-requests"`, Quota: `"streams";r=0;t=1`}.run(t, handler, clock, "the fourth")
	close(leave)
	assert.Equal(t, map[int]int{200: 3}, <-codes)
	assert.Equal(t, []int{200, 200, 200, 200, 200}, statuses(handler, step{}, 5))
}

func testSlotsAndRates(t *testing.T, newStore NewStore) {
	_, engine, _ := serviceOn(t, newStore, "policies: {slot: {concurrent: 1}, rate: 2/hour}", nil)
	ctx, left := t.Context(), remaining(t)
	for _, want := range []int64{1, 0} {
		held, err := engine.Take(ctx, core.Subject{}, "slot", "rate")
		require.NoError(t, err)
		require.True(t, held.Allowed())
		d, _ := engine.Take(ctx, core.Subject{}, "slot", "rate")
		assert.Contains(t, d.Violated(), "slot")
		assert.Equal(t, want, left(engine.Peek(ctx, core.Subject{}, "rate")), "a request without a slot pays no rate")
		held.Release(ctx)
		held.Release(ctx)
	}
	d, _ := engine.Take(ctx, core.Subject{}, "slot", "rate")
	assert.Equal(t, []string{"rate"}, d.Violated())
	assert.EqualValues(t, 1, left(engine.Peek(ctx, core.Subject{}, "slot")), "a request that a rate rejects takes no slot")
}

func (s adapterSuite) slotsComeBack(t *testing.T) {
	entered, leave := make(chan struct{}), make(chan struct{})
	handler, rig := s.build(t, parse(t, "{policies: {slot: {concurrent: 1}}, default: slot}"), ping(func(x Exchange) {
		if x.Request.URL.RawQuery == "panic" {
			panic("in the handler")
		}
		entered <- struct{}{}
		<-leave
	}))
	free := func() bool { return step{Req: "POST /login"}.send(handler).Code == http.StatusOK }
	assert.Panics(t, func() { step{Req: "GET /ping?panic"}.send(handler) })
	assert.True(t, free(), "after a panic")

	go step{}.send(http.TimeoutHandler(handler, time.Millisecond, ""))
	<-entered
	require.NoError(t, rig.Engine.Reload(rig.Engine.Config()))
	time.Sleep(10 * time.Millisecond)
	assert.False(t, free(), "the handler still runs, after its timeout and a reload")
	close(leave)
	assert.Eventually(t, free, patience, time.Millisecond)
}

func (s adapterSuite) hijackedSlot(t *testing.T) {
	conns := make(chan net.Conn, 1)
	handler, _ := s.build(t, parse(t, "default: [{concurrent: 1, key: global}]"), ping(func(x Exchange) {
		if conn, _, err := http.NewResponseController(x.Writer).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			conns <- conn
		}
	}))
	server, served := serve(t, handler)
	exchange(t, server, "GET /ping HTTP/1.1\r\nHost: a\r\n\r\n")
	<-served
	assert.Equal(t, []int{429}, statuses(handler, step{Req: "POST /login"}, 1))
	conn := <-conns
	require.NoError(t, conn.Close())
	_ = conn.Close()
	assert.Equal(t, []int{200, 200}, statuses(handler, step{Req: "POST /login"}, 2))
}

func (s adapterSuite) closedStream(t *testing.T) {
	handler, _ := s.build(t, parse(t, "default: [{rate: 2/hour, countStatus: 401}, {concurrent: 1}]"), ping(func(x Exchange) {
		_, _ = io.WriteString(x.Writer, "first")
		assert.NoError(t, http.NewResponseController(x.Writer).Flush())
		<-x.Request.Context().Done()
	}))
	server, served := serve(t, handler)
	for range 4 {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		_, _ = io.WriteString(conn, "GET /ping HTTP/1.1\r\nHost: a\r\n\r\n")
		status, _ := bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, conn.Close())
		require.Contains(t, status, "200")
		<-served
	}
}

func (s adapterSuite) rejectedEstimate(t *testing.T) {
	handler, rig := s.build(t, parse(t, "{policies: {tokens: {rate: 5000000/month, cost: 1000, settle: true}}, default: tokens}"), nil)
	assert.Equal(t, []int{200, 200, 429, 429, 429}, statuses(handler, step{Req: "GET /search", Settle: "10"}, 5))
	client := core.Subject{Request: step{}.request()}
	assert.EqualValues(t, 5_000_000-20, remaining(t)(rig.Engine.Peek(t.Context(), client, "tokens")))
}
