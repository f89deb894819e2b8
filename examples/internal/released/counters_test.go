package released

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/store"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

var record = flag.String("record", "", "write this version's counters to a new file, for a new format")

var written = time.Date(2030, time.March, 10, 12, 0, 0, 0, time.UTC)

// round sends one request to each counter, and returns what is left of each.
func round(t *testing.T, s store.Store, at time.Time) map[string]string {
	cfg, err := config.Load("testdata/format1.yaml", config.Edit(func(cfg *core.Config) {
		cfg.Policies["function"] = core.Policy{Rate: "10/hour", KeyFunc: func(core.Request) (string, error) { return "tenant", nil }}
		cfg.Store, cfg.OnStoreFailure, cfg.Clock = s, core.FailDeny, clockwork.NewFakeClockAt(at)
	}))
	require.NoError(t, err)
	engine, err := core.New(cfg)
	require.NoError(t, err)
	defer engine.Close()

	ok, mux := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), http.NewServeMux()
	for _, pattern := range []string{"GET /algorithms", "GET /rule", "/any", "/below/", "GET /default"} {
		mux.Handle(pattern, ok)
	}
	mux.Handle("GET /keys/{id}", ratelimit.HTTPAfterAuth(engine, func(*http.Request) core.Identity {
		return core.Identity{ID: "ann", Plan: "pro", Attrs: map[string]string{"org": "acme"}}
	})(ok))
	mux.Handle("GET /limit", ratelimit.Limit(engine, "10/hour")(ok))
	mux.Handle("/limit-any", ratelimit.Limit(engine, "10/day")(ok))
	handler, left := ratelimit.HTTP(engine)(mux), map[string]string{}

	for _, request := range []string{
		"GET /algorithms 192.0.2.1:1", "GET /algorithms [2001:db8::1]:1", "GET /algorithms @", "GET /keys/7?q=text 192.0.2.1:1",
		"GET /rule 192.0.2.1:1", "POST /any 192.0.2.1:1", "GET /below/x 192.0.2.1:1", "GET /default 192.0.2.1:1",
		"GET /limit 192.0.2.1:1", "PUT /limit-any 192.0.2.1:1",
	} {
		fields := strings.Fields(request)
		w, r := httptest.NewRecorder(), httptest.NewRequest(fields[0], fields[1], http.NoBody)
		r.RemoteAddr, r.Header = fields[2], http.Header{"X-Key": {"key"}, "X-Long": {strings.Repeat("x", 65)}}
		handler.ServeHTTP(w, r)
		require.Equal(t, http.StatusOK, w.Code, request)
		for _, item := range regexp.MustCompile(`"([^"]+)";r=(\d+)`).FindAllStringSubmatch(w.Header().Get("RateLimit"), -1) {
			left[request+" "+item[1]] = item[2]
		}
	}
	d, err := engine.Take(t.Context(), core.Subject{Identity: core.Identity{ID: "ann"}}, "10/hour")
	require.NoError(t, err)
	for q := range d.Quotas() {
		left["Take"] = fmt.Sprint(q.Remaining)
	}
	return left
}

func TestCountersOfFormat1Open(t *testing.T) {
	for name, s := range restore(t, "testdata/format1.json").both() {
		t.Run(name, func(t *testing.T) {
			assertCountersOpen(t, s)
		})
	}
}

func assertCountersOpen(t *testing.T, s store.Store) {
	for i, want := range []string{"6", "5"} {
		left := round(t, s, written.Add(time.Duration(3+i)*time.Second))
		assert.Len(t, left, 40)
		for counter, got := range left {
			assert.Equal(t, want, got, counter)
		}
	}
}

// The first release had a counter for each method where there is now one for all.
func TestUseUnderOneMethodCountsForAll(t *testing.T) {
	for _, s := range restore(t, "testdata/format1.json").both() {
		clock := clockwork.NewFakeClockAt(written.Add(30 * time.Minute))
		engine, err := core.New(core.Config{Routes: map[string]core.List{"/any": core.Use("3/hour")}, Store: s, Clock: clock, OnStoreFailure: core.FailDeny})
		require.NoError(t, err)
		defer engine.Close()
		mux := http.NewServeMux()
		mux.HandleFunc("/any", func(http.ResponseWriter, *http.Request) {})
		send := func(method string) string {
			w := httptest.NewRecorder()
			ratelimit.HTTP(engine)(mux).ServeHTTP(w, httptest.NewRequest(method, "/any", http.NoBody))
			return fmt.Sprint(w.Code, " ", w.Header().Get("RateLimit"))
		}
		assert.Equal(t, `429 "3/hour";r=0;t=1800`, send("PUT"))
		assert.Equal(t, `429 "3/hour";r=0;t=1800`, send("POST"))
		clock.Advance(30 * time.Minute)
		assert.Equal(t, `200 "3/hour";r=2;t=3600`, send("PUT"))
		assert.Equal(t, `200 "3/hour";r=1;t=3600`, send("POST"))
	}
}

func TestRecord(t *testing.T) {
	if *record == "" {
		t.Skip("-record names the file to write")
	}
	all := emptyStores(t)
	for _, s := range all.both() {
		leaveCounters(t, s)
	}
	all.record(t, *record)
}

func leaveCounters(t *testing.T, s store.Store) {
	for i := range 3 {
		round(t, s, written.Add(time.Duration(i)*time.Second))
	}
}
