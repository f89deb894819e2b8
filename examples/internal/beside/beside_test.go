package beside

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
)

const policies = `
policies:
  perIp: 1000/hour
  failures: {rate: 3/hour, countStatus: [401]}
  slot: {concurrent: 1, key: identity}
  perUser: {rate: 2/hour, key: identity}
routes:
  POST /login: [perIp, failures]
  POST /slot: [perIp, slot]
  POST /api: [perIp, perUser]`

var ann = core.Identity{ID: "ann"}

// place is the number of stages that stand in front of a middleware.
type place int

var placeNames = []string{"in front", "between", "behind"}

// chain returns the two stages, and another middleware in its place.
func chain[M any](first, second, other M, at place) []M {
	return slices.Insert([]M{first, second}, int(at), other)
}

// way is how a handler gives its status.
type way string

const (
	bare     way = "bare"
	withBody way = "body"
	asError  way = "error" // for the framework, or middleware further out, to answer
)

// app is what each framework's handlers share. All have one for POST /login, /slot and /api.
type app struct {
	engine *core.Engine
	t      *testing.T
	server *httptest.Server
	// served counts the requests that have reached a handler.
	served        atomic.Int64
	entered, free chan struct{}
}

// serve returns the status that a request asks for, and the way in which to give it.
func (a *app) serve(r *http.Request) (int, way) {
	a.served.Add(1)
	if r.Header.Get("Hold") != "" {
		a.entered <- struct{}{}
		<-a.free
	}
	statuses := map[string]int{"": http.StatusOK, "wrong": http.StatusUnauthorized, "malformed": http.StatusBadRequest}
	return statuses[r.Header.Get("Password")], way(r.Header.Get("Way"))
}

func (a *app) post(path string, headers ...string) *http.Response {
	r, err := http.NewRequestWithContext(context.Background(), http.MethodPost, a.server.URL+path, http.NoBody)
	assert.NoError(a.t, err)
	r.SetBasicAuth("ann", "secret")
	r.Header.Set("Accept-Encoding", "gzip")
	r.Header.Set("Origin", "https://app.example.com")
	r.Header.Set("Sec-Fetch-Site", "same-origin")
	r.Header.Set("X-Api-Key", "secret")
	for pair := range slices.Chunk(headers, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	res, err := a.server.Client().Do(r)
	if !assert.NoError(a.t, err) {
		return &http.Response{}
	}
	_, _ = io.Copy(io.Discard, res.Body)
	assert.NoError(a.t, res.Body.Close())
	return res
}

func (a *app) status(path string, headers ...string) int { return a.post(path, headers...).StatusCode }

func (a *app) used(policy string) int64 {
	d, err := a.engine.Peek(a.t.Context(), core.Subject{IP: netip.MustParseAddr("127.0.0.1"), Identity: ann}, policy)
	require.NoError(a.t, err)
	return slices.Collect(d.Quotas())[0].Used
}

// testBeside checks a login limit, a slot and two stages, with a middleware in each place.
// It makes each middleware anew, as some have state.
func testBeside[M any](t *testing.T, all map[string]func() M, build func(*app, M, place) http.Handler) {
	for name, middleware := range all {
		for at, placeName := range placeNames {
			t.Run(name+" "+placeName, func(t *testing.T) {
				a := newApp(t)
				a.server = httptest.NewServer(build(a, middleware(), place(at)))
				defer a.server.Close()
				a.testStages()
				a.testSlot()
				for _, w := range []way{bare, withBody, asError} {
					a.testLogins(w)
				}
			})
		}
	}
}

func newApp(t *testing.T) *app {
	cfg, err := config.Parse("limits.yaml", []byte(policies))
	require.NoError(t, err)
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Clock = clockwork.NewFakeClock() // the headers have exact times
	engine, err := core.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, engine.Close()) })
	return &app{engine: engine, t: t, entered: make(chan struct{}), free: make(chan struct{})}
}

func (a *app) testStages() {
	assert.Equal(a.t, http.StatusOK, a.status("/api"))
	assert.Contains(a.t, a.post("/api").Header.Values("RateLimit"), `"perIp";r=998;t=3600, "perUser";r=0;t=3600`)
	rejected := a.post("/api")
	assert.Equal(a.t, http.StatusTooManyRequests, rejected.StatusCode)
	assert.Equal(a.t, "3600", rejected.Header.Get("Retry-After"))
	assert.EqualValues(a.t, 2, a.served.Swap(0))
	assert.EqualValues(a.t, 3, a.used("perIp"), "each request is charged once")
}

func (a *app) testSlot() {
	held := make(chan int)
	go func() { held <- a.status("/slot", "Hold", "yes") }()
	select {
	case <-a.entered:
	case status := <-held:
		require.FailNow(a.t, "the first request found no slot", status)
	}
	assert.Equal(a.t, http.StatusTooManyRequests, a.status("/slot"))
	close(a.free)
	assert.Equal(a.t, http.StatusOK, <-held)
	assert.Eventually(a.t, func() bool { return a.used("slot") == 0 }, time.Minute, time.Millisecond)
}

// testLogins goes by what reaches the handler: some middleware loses the status of an error.
func (a *app) testLogins(w way) {
	require.NoError(a.t, a.engine.Reset(a.t.Context(), core.Subject{IP: netip.MustParseAddr("127.0.0.1")}, "failures"))
	a.served.Store(0)
	for range 4 {
		a.post("/login", "Way", string(w))
		a.post("/login", "Way", string(w), "Password", "malformed")
	}
	assert.EqualValues(a.t, 8, a.served.Swap(0), "%s: only a 401 counts", w)
	for range 6 {
		a.post("/login", "Way", string(w), "Password", "wrong")
	}
	assert.EqualValues(a.t, 3, a.served.Load(), "%s: guesses", w)
}
