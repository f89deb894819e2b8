package limittest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/memstore"
	"github.com/ratelimit/ratelimit/core/store"
)

// TestAdapter checks that an adapter gives the responses that all the others give.
func TestAdapter(t *testing.T, adapter Adapter) {
	s := adapterSuite{adapter}
	memory := func(*testing.T) store.Store { return memstore.Store{} }
	t.Run("examples", func(t *testing.T) { TestExamples(t, adapter, memory) })
	t.Run("exact in parallel", func(t *testing.T) { testExact(t, adapter, memory) })
	t.Run("the standard rejection", s.rejection)
	t.Run("a replaced body", s.replacedBody)
	t.Run("a rejection from a handler", s.handlerRejection)
	t.Run("mounted twice", s.mountedTwice)
	t.Run("after-auth alone", s.afterAuthAlone)
	t.Run("no after-auth", s.noAfterAuth)
	t.Run("verify", s.verify)
	t.Run("outages", s.outages)
	t.Run("a bug is a 500", s.bug)
	t.Run("a panic counts as 500", s.panics)
	t.Run("a disconnect gets no refund", s.disconnect)
	t.Run("flush and hijack", s.flushAndHijack)
	t.Run("uploads are cleaned up", s.uploads)
	t.Run("own limiters", s.ownLimiters)
	t.Run("a bypassed second stage", s.bypassedSecondStage)
	t.Run("a hand-over", s.handOver)
	t.Run("sub-requests", s.subRequests)
	t.Run("the identity function", s.identityFunction)
	t.Run("a context from Background", s.lostContext)
	t.Run("a rejection is not cached", s.notCached)
	t.Run("two engines", s.twoEngines)
	t.Run("an empty ID", s.emptyID)
	t.Run("slots come back", s.slotsComeBack)
	t.Run("a hijacked connection keeps its slot", s.hijackedSlot)
	t.Run("a stream that its client closes", s.closedStream)
	t.Run("an estimate of a rejected request", s.rejectedEstimate)
	t.Run("overage", s.overage)
	t.Run("blocks", s.blocks)
	t.Run("no modes", s.noModes)
	t.Run("a download is refunded as it begins", s.downloads)
	t.Run("a copy that fails at once", s.failedCopy)
	t.Run("a call's own status", s.callStatus)
	t.Run("a call's own status beside an HTTP error", s.callStatusBesideAnError)
	t.Run("an estimate that nobody settles", s.neverSettled)
	t.Run("verbs", s.verbs)
	t.Run("middleware on other routes", s.otherRoutesMiddleware)
	t.Run("a body that waits", s.waitingBody)
}

// TestAllocations checks that a request with one policy allocates once, for its
// headers, and at most extra times more: for the framework's own needs, and for the
// request's state if the adapter always keeps that. Run it without the race detector.
func TestAllocations(t *testing.T, adapter Adapter, extra float64) {
	measure := func(cfg core.Config, mounts int) float64 {
		app := exampleApp(newEngine(t, cfg))
		_, err := app.Engine.Take(t.Context(), core.Subject{}, "1/hour")
		require.NoError(t, err)
		app.Mounts = mounts
		app.Routes = app.Routes[:1]
		app.Routes[0].Handle = func(Exchange) {}
		handler, _ := adapter(app)
		w, r := httptest.NewRecorder(), step{}.request()
		return testing.AllocsPerRun(100, func() {
			clear(w.Header())
			handler.ServeHTTP(w, r)
		})
	}
	for _, file := range []string{"default: 1000/hour", "routes: {GET /ping: 1000/hour}", "{default: 1000/hour, headers: both}"} {
		assert.LessOrEqual(t, measure(parse(t, file), 1)-measure(parse(t, file), 0), 1+extra, file)
	}
}

type adapterSuite struct{ adapter Adapter }

// build starts the example app, changed by edit if that is not nil.
func (s adapterSuite) build(t *testing.T, cfg core.Config, edit func(*App)) (http.Handler, *Rig) {
	t.Helper()
	rig := FromConfig(t, cfg)
	app := exampleApp(rig.Engine)
	if edit != nil {
		edit(&app)
	}
	handler, _ := s.adapter(app)
	return handler, rig
}

// ping replaces the handler of GET /ping.
func ping(handle func(Exchange)) func(*App) {
	return func(app *App) { app.Routes[0].Handle = handle }
}

func statuses(handler http.Handler, s step, n int) (codes []int) {
	for range n {
		codes = append(codes, s.send(handler).Code)
	}
	return codes
}

func testExact(t *testing.T, adapter Adapter, newStore NewStore) {
	for _, a := range algorithm.Builtin() {
		t.Run(a.Name, func(t *testing.T) {
			cfg := core.Config{Default: core.List{{Rate: "50/year", Algorithm: a.Name}}, Store: newStore(t), OnStoreFailure: core.FailDeny}
			handler, err := adapter(exampleApp(newEngine(t, cfg)))
			require.NoError(t, err)
			assert.Equal(t, map[int]int{200: 50, 429: 150}, inParallel(handler, step{}, 200))
		})
	}
}

func (s adapterSuite) rejection(t *testing.T) {
	var handled int
	handler, _ := s.build(t, parse(t, "{policies: {p: {rate: 1/15s, name: daily}}, default: p}"), ping(func(Exchange) { handled++ }))
	step{}.send(handler)
	w := step{}.send(handler)
	assert.Equal(t, 1, handled)
	assert.Equal(t, http.StatusTooManyRequests, w.Code)
	assert.Equal(t, "application/problem+json", w.Result().Header.Get("Content-Type"))
	assert.JSONEq(t, `{
		"type": "https://iana.org/assignments/http-problem-types#quota-exceeded", "title": "Quota Exceeded", "status": 429,
		"detail": "Too many requests. Try again in 15 s.", "violated-policies": ["daily"]}`, w.Body.String())
}

func (s adapterSuite) replacedBody(t *testing.T) {
	handler, _ := s.build(t, parse(t, "default: [4/hour, {rate: 1/minute, key: identity}]"), func(app *App) { app.Body = "slow down" })
	for _, request := range []step{{Req: "GET /api/me", User: "a"}, {Req: "GET /search", Peer: "192.0.2.2"}, {Peer: "192.0.2.3"}} {
		w := request.send(handler)
		for i := 0; w.Code == http.StatusOK && i < 4; i++ {
			w = request.send(handler)
		}
		assert.Equal(t, http.StatusTooManyRequests, w.Code)
		assert.Equal(t, "slow down", w.Body.String())
		assert.NotEmpty(t, w.Result().Header.Get("Retry-After"))
	}
}

func (s adapterSuite) handlerRejection(t *testing.T) {
	var rig *Rig
	handler, rig := s.build(t, parse(t, "{policies: {own: 1/minute}, default: 2/hour, trustedProxies: 192.0.2.1}"), ping(func(x Exchange) {
		assert.Equal(t, "198.51.100.7", x.ClientIP().String())
		d, err := rig.Engine.Take(x.Request.Context(), core.Subject{IP: x.ClientIP()}, "own")
		if assert.NoError(t, err) && !d.Allowed() {
			x.Reject(d)
		}
	}))
	request := step{Header: map[string][]string{"X-Forwarded-For": {"198.51.100.7"}}, N: 2}
	request.Retry, request.Violated = "3600", []string{"own"}
	request.Policy, request.Quota = `"2/hour";q=2;w=3600, "own";q=1;w=60`, `"2/hour";r=0;t=3600, "own";r=0;t=60`
	request.run(t, handler, rig.Clock, "the second request")

	// The first request of a new engine, whose own charge uses up the middleware's policy.
	handler, rig = s.build(t, parse(t, "{policies: {own: 1/minute}, default: 1/hour}"), ping(func(x Exchange) {
		_, _ = rig.Engine.Take(x.Request.Context(), core.Subject{}, "own")
		d, _ := rig.Engine.Take(x.Request.Context(), core.Subject{}, "own")
		x.Reject(d)
	}))
	step{Want: 429, Retry: "3600"}.run(t, handler, rig.Clock, "the first request")
}

func (s adapterSuite) mountedTwice(t *testing.T) {
	handler, _ := s.build(t, parse(t, "default: 2/minute"), func(app *App) { app.Mounts, app.Routes = 2, app.Routes[:1] })
	assert.Equal(t, []int{200, 200, 429}, statuses(handler, step{}, 3))
}

func (s adapterSuite) afterAuthAlone(t *testing.T) {
	handler, _ := s.build(t, parse(t, "default: [3/hour, {rate: 1/minute, key: identity}]"), func(app *App) { app.Mounts = 0 })
	assert.Equal(t, []int{200, 429}, statuses(handler, step{Req: "GET /api/me", User: "a"}, 2))
	assert.Equal(t, []int{200}, statuses(handler, step{Req: "GET /api/me", User: "b"}, 1))
	assert.Equal(t, []int{429}, statuses(handler, step{Req: "GET /api/me", User: "c"}, 1))
}

func (s adapterSuite) noAfterAuth(t *testing.T) {
	app := exampleApp(FromConfig(t, parse(t, "{policies: {user: {rate: 1/minute, key: identity}}, default: user}")).Engine)
	app.Routes = app.Routes[:1]
	handler, verified := s.adapter(app)
	require.ErrorContains(t, verified, `policies.user: "user" is charged after authentication, but no after-auth middleware is mounted`)
	assert.Equal(t, []int{200, 429}, statuses(handler, step{}, 2))
	assert.Equal(t, []int{200}, statuses(handler, step{Peer: "192.0.2.2"}, 1))
}

func (s adapterSuite) verify(t *testing.T) {
	_, verified := s.adapter(exampleApp(FromConfig(t, parse(t, `routes: {
		POST /logn: 1/s, GET /login: 1/s, /admn/*: 1/s, /users/42: 1/s,
		/admin/*: 1/s, /users/:user: 1/s, /files/a/b: 1/s, GET /ping/: 1/s}`)).Engine))
	var mistakes core.Mistakes
	require.ErrorAs(t, verified, &mistakes)
	var rules []string
	for _, m := range mistakes {
		rules = append(rules, m.Path[1])
	}
	assert.ElementsMatch(t, []string{"POST /logn", "GET /login", "/admn/*", "/users/42"}, rules)
	assert.ErrorContains(t, verified, `did you mean "POST /login"?`)
}

func (s adapterSuite) outages(t *testing.T) {
	for mode, want := range map[string][]int{"allow": {200, 200}, "local": {200, 429}, "deny": {503, 503}} {
		handler, rig := s.build(t, parse(t, "{default: 1/minute, onStoreFailure: "+mode+"}"), nil)
		rig.FailStore()
		assert.Equal(t, want, statuses(handler, step{}, 2), mode)
		w := step{}.send(handler)
		assert.Equal(t, mode == "local", w.Result().Header.Get("RateLimit") != "", mode)
		assert.Equal(t, mode != "allow", w.Result().Header.Get("Content-Type") == "application/problem+json", mode)
		rig.RestoreStore()
		afterwards := []int{200, 429}
		if mode == "local" { // the store has learned of that use
			afterwards = []int{429, 429}
		}
		assert.Equal(t, afterwards, statuses(handler, step{}, 2), mode)
	}
}

func (s adapterSuite) bug(t *testing.T) {
	cfg := core.Config{Default: core.List{{Rate: "1/minute", KeyFunc: func(core.Request) (string, error) { return "", errors.New("secret cause") }}}}
	handler, _ := s.build(t, cfg, ping(func(Exchange) { t.Error("the handler ran") }))
	w := step{}.send(handler)
	assert.Equal(t, http.StatusInternalServerError, w.Code)
	assert.NotContains(t, w.Body.String(), "secret cause")
}

func (s adapterSuite) panics(t *testing.T) {
	for listed, charged := range map[string]bool{"500": true, "401": false} {
		handler, _ := s.build(t, parse(t, "default: [{rate: 1/minute, countStatus: "+listed+"}]"), ping(func(Exchange) { panic("in the handler") }))
		assert.Panics(t, func() { step{}.send(handler) })
		assert.Equal(t, charged, step{Req: "POST /login"}.send(handler).Code == http.StatusTooManyRequests, listed)
	}
}

func (s adapterSuite) disconnect(t *testing.T) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	handler, _ := s.build(t, parse(t, "default: [{rate: 1/minute, countStatus: 401}]"), ping(func(Exchange) { hangUp() }))
	handler.ServeHTTP(httptest.NewRecorder(), step{}.request().WithContext(ctx))
	assert.Equal(t, http.StatusTooManyRequests, step{}.send(handler).Code)
}

func (s adapterSuite) flushAndHijack(t *testing.T) {
	handler, _ := s.build(t, parse(t, "default: [{rate: 1/minute, key: global, countStatus: 401}]"), ping(func(x Exchange) {
		control := http.NewResponseController(x.Writer)
		assert.NoError(t, control.SetWriteDeadline(time.Now().Add(time.Minute)))
		if x.Request.URL.RawQuery == "flush" {
			_, _ = io.WriteString(x.Writer, "first")
			assert.NoError(t, control.Flush())
		} else if conn, _, err := control.Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 204 No Content\r\n\r\n")
			_ = conn.Close()
		}
	}))
	server, served := serve(t, handler)
	assert.Equal(t, []string{"chunked"}, exchange(t, server, "GET /ping?flush HTTP/1.1\r\nHost: a\r\n\r\n").TransferEncoding)
	<-served
	assert.Equal(t, http.StatusNoContent, exchange(t, server, "GET /ping HTTP/1.1\r\nHost: a\r\n\r\n").StatusCode)
	<-served
	assert.Equal(t, http.StatusTooManyRequests, step{}.send(handler).Code, "a hijack gets no refund")
}

func (s adapterSuite) uploads(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	var spilled atomic.Bool
	handler, _ := s.build(t, parse(t, "default: 1/minute"), func(app *App) {
		app.Body = "slow down"
		app.Routes[3].Handle = func(x Exchange) {
			assert.NoError(t, x.Request.ParseMultipartForm(1))
			files, _ := os.ReadDir(dir)
			spilled.Store(len(files) > 0)
		}
	})
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, err := form.CreateFormFile("file", "name")
	require.NoError(t, err)
	_, _ = io.WriteString(file, "content")
	require.NoError(t, form.Close())
	server, _ := serve(t, handler)
	res, err := server.Client().Post(server.URL+"/login", "\u00a0"+form.FormDataContentType(), &body) // Go skips any space
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	server.Close()
	files, _ := os.ReadDir(dir)
	assert.True(t, spilled.Load())
	assert.Empty(t, files)
}

func (s adapterSuite) ownLimiters(t *testing.T) {
	var asked, open int
	own := core.LimiterFunc(func(r core.Request) (core.Verdict, error) {
		asked++
		open++
		return core.Verdict{Rejected: r.Identity.ID == "banned", RetryAfter: time.Hour, Limit: 7, Done: func() { open-- }}, nil
	})
	cfg := parse(t, "default: [{use: own, stage: after-auth}, {rate: 1/minute, key: global, stage: after-auth}]", config.WithLimiter("own", own))
	handler, rig := s.build(t, cfg, func(app *App) { app.Routes[9].Handle = func(Exchange) { assert.Equal(t, 1, open) } })
	step{Req: "GET /api/me", User: "banned", Want: 429, Retry: "3600", Violated: []string{"own"}}.run(t, handler, rig.Clock, "rejected")
	step{Req: "GET /api/me", User: "a", Want: 200, Policy: `"1/minute";q=1;w=60, "own";q=7`}.run(t, handler, rig.Clock, "refunded")
	step{Req: "GET /api/me", User: "a", Want: 429, Retry: "60"}.run(t, handler, rig.Clock, "not asked")
	assert.Equal(t, 2, asked)
	assert.Zero(t, open)
}

// serve starts a server on loopback that reports each request once it has ended.
func serve(t *testing.T, handler http.Handler) (server *httptest.Server, served <-chan struct{}) {
	ended := make(chan struct{}, 16)
	server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r)
		ended <- struct{}{}
	}))
	t.Cleanup(server.Close)
	return server, ended
}

// exchange sends raw HTTP and returns the response's head. The connection stays open.
func exchange(t *testing.T, server *httptest.Server, request string) *http.Response {
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, request)
	require.NoError(t, err)
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	return res
}
