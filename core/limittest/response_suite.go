package limittest

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
)

// This file tests what the middleware says, to clients and to the log.

func (s adapterSuite) notCached(t *testing.T) {
	handler, rig := s.build(t, parse(t, "{default: 1/minute, onStoreFailure: deny}"), nil)
	send := func() *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		for _, name := range []string{"Cache-Control", "CDN-Cache-Control", "Surrogate-Control", "Expires", "X-Accel-Expires", "ETag"} {
			w.Header().Set(name, "public, max-age=300")
		}
		handler.ServeHTTP(w, step{}.request())
		return w
	}
	assert.Equal(t, "public, max-age=300", send().Header().Get("Cache-Control"))
	for _, want := range []int{429, 503} {
		w := send()
		assert.Equal(t, want, w.Code)
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"))
		for name := range w.Header() {
			assert.NotContains(t, w.Header().Get(name), "max-age", name)
		}
		rig.FailStore()
	}
}

func (s adapterSuite) twoEngines(t *testing.T) {
	outer := FromConfig(t, parse(t, "{headers: both, default: {rate: 3/hour, name: p}}"))
	handler, rig := s.build(t, parse(t, "{headers: both, default: {rate: 1/minute, name: p}}"), nil)
	handler = refadapter.Wrap(adapter.BeforeAuth(outer.Engine), nil, nil, handler)
	const policies = `"p";q=3;w=3600, "p (2)";q=1;w=60`
	step{Want: 200, Policy: policies, Quota: `"p";r=2;t=3600, "p (2)";r=0;t=60`, Has: map[string]string{"X-RateLimit-Limit": "1"}}.run(t, handler, rig.Clock, "admitted")
	step{Want: 429, Policy: policies, Quota: `"p (2)";r=0;t=60`, Retry: "60"}.run(t, handler, rig.Clock, "rejected")
	step{Want: 429, Policy: policies, Quota: `"p";r=0;t=3600, "p (2)";r=0;t=60`, Retry: "3600"}.run(t, handler, rig.Clock, "both used up")
}

func (s adapterSuite) emptyID(t *testing.T) {
	var log testlog.Log
	cfg := parse(t, "default: [9/hour, {rate: 9/day, key: identity}]")
	cfg.Logger = log.Logger()
	handler, _ := s.build(t, cfg, func(app *App) { app.Identify = func(*http.Request) core.Identity { return core.Identity{} } })
	statuses(handler, step{Req: "GET /api/me", User: "7"}, 2)
	assert.Regexp(t, `^[^\n]*WARN[^\n]*empty ID[^\n]*fmt.Sprint[^\n]*\n$`, log.String())
	statuses(handler, step{Req: "GET /api/me", User: "7", Header: map[string][]string{"Authorization": {"Bearer 7"}}}, 2)
	assert.Equal(t, 1, log.Count(`level=ERROR msg="ratelimit: the identity function gave an empty ID for a request with credentials`))
}
