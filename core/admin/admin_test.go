package admin_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/adapter"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/refadapter"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
	"github.com/ratelimit/ratelimit/core/limittest"
)

type site struct {
	*limittest.Rig
	page, app http.Handler
	log       *testlog.Log
}

func newSite(t *testing.T) site {
	cfg, err := config.Parse("limits.yaml", []byte(`
policies:
  perIp: 100/hour
  perUser: {rate: 2/hour, key: identity}
  perOrg: {rate: 50/hour, key: "attr:org"}
routes: {"GET /a/{id}": [perIp, perUser, perOrg]}`))
	require.NoError(t, err)
	s := site{log: &testlog.Log{}}
	cfg.Logger = s.log.Logger()
	s.Rig = limittest.FromConfig(t, cfg)
	s.page = http.StripPrefix("/some/prefix", admin.New(s.Engine, func(r *http.Request) (string, admin.Access) {
		who := r.Header.Get("Operator")
		return who, map[string]admin.Access{"reader": admin.Read, "writer": admin.Write, "odd": 7}[who]
	}))
	identify := func(r *http.Request) core.Identity {
		return core.Identity{ID: r.Header.Get("User"), Attrs: map[string]string{"org": "acme"}}
	}
	s.app = refadapter.Wrap(adapter.BeforeAuth(s.Engine), nil, nil, refadapter.Wrap(adapter.AfterAuth(s.Engine, true), nil, identify, http.NotFoundHandler()))
	return s
}

// admitted sends n requests as a user.
func (s site) admitted(user string, n int) (admitted int) {
	for range n {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/a/1", http.NoBody)
		r.Header.Set("User", user)
		if s.app.ServeHTTP(w, r); w.Code != http.StatusTooManyRequests {
			admitted++
		}
	}
	return admitted
}

// send makes a GET, or with a form a POST.
func (s site) send(who, query, form string, headers ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/some/prefix/?"+query, strings.NewReader(form))
	if r.Header.Set("Operator", who); form != "" {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	s.page.ServeHTTP(w, r)
	return w
}

func (s site) summary(t *testing.T) journal.Summary {
	var view struct{ Process journal.Summary }
	require.NoError(t, json.Unmarshal(s.send("reader", "format=json", "").Body.Bytes(), &view))
	return view.Process
}

func TestNothingWithoutAuthorisation(t *testing.T) {
	s := newSite(t)
	assert.Panics(t, func() { admin.New(s.Engine, nil) })
	s.admitted("ann", 3)
	const block = "action=block&client=identity%3Dbob&for=1h&confirmed=yes"
	for _, w := range []*httptest.ResponseRecorder{
		s.send("", "", ""), s.send("odd", "format=json", ""), s.send("", "", block), s.send("reader", "", block),
		s.send("writer", "", block, "Sec-Fetch-Site", "cross-site"), s.send("writer", "", block, "Origin", "https://elsewhere.example"),
	} {
		assert.Equal(t, http.StatusForbidden, w.Code)
		assert.NotContains(t, w.Body.String(), "perUser")
	}
	assert.Equal(t, http.StatusOK, s.send("writer", block, "").Code)
	assert.Equal(t, http.StatusBadRequest, s.send("writer", "", block+"&reason="+strings.Repeat("x", 20_000)).Code)
	assert.Equal(t, 1, s.admitted("bob", 1))
	assert.NotContains(t, s.send("reader", "identity=ann", "").Body.String(), `method="post"`)
}

func TestTheLastHour(t *testing.T) {
	s := newSite(t)
	s.admitted("ann", 5)
	s.Clock.Advance(30 * time.Minute)
	s.admitted("bob", 3)
	got := s.summary(t)
	assert.Equal(t, journal.Counts{Admitted: 4, Rejected: 4}, got.Requests)
	assert.Equal(t, journal.Counts{Admitted: 2, Rejected: 3}, got.Minutes[29])
	assert.Equal(t, []any{"ann", int64(3)}, []any{got.Clients[0].Identity, got.Clients[0].Rejected})
	assert.Equal(t, []string{"bob", "perUser", "GET /a/{id}"}, []string{got.Latest[0].Identity, got.Latest[0].Policy, got.Latest[0].Route})
	s.Clock.Advance(31 * time.Minute)
	got = s.summary(t)
	assert.Equal(t, journal.Counts{Admitted: 2, Rejected: 1}, got.Requests)
	assert.Len(t, got.Clients, 1)
	assert.Len(t, got.Latest, 1)
}

func TestEachChangeIsConfirmedAndLogged(t *testing.T) {
	s := newSite(t)
	s.admitted("ann", 2)
	for _, c := range []struct {
		form, asks string
		then       int
	}{
		{"action=grant&client=identity%3Dann&policy=perUser&units=3&id=a", "identity ann: 3 more of perUser", 3},
		{"action=override&client=identity%3Dann&policy=perUser&rate=6/hour&for=1h", "perUser at 6/hour", 4},
		{"action=lift&client=identity%3Dann", "3 more of perUser", 0},
		{"action=reset&policy=", "9 used", 2},
		{"action=block&client=ip%3D192.0.2.0/24&for=1h", "192.0.2.0/24: blocked", 0},
	} {
		assert.Contains(t, s.send("writer", "identity=ann&attr=org%3Dacme", c.form).Body.String(), c.asks)
		require.Zero(t, s.admitted("ann", 1))
		assert.Contains(t, s.send("writer", "identity=ann", c.form+"&confirmed=yes").Body.String(), `id="done"`)
		assert.Equal(t, c.then, s.admitted("ann", 6), c.form)
	}
	assert.Equal(t, 6, s.log.Count("by=writer"))
	assert.Contains(t, s.send("reader", "attr=org%3Dacme&format=json", "").Body.String(), `"used":11`, "the organisation's counter was kept")
	assert.Contains(t, s.send("writer", "", "action=override&client=identity%3Dann&policy=perUser&rate=6/day&for=1h").Body.String(), "no such interval")
}

func TestClientsTextStaysText(t *testing.T) {
	s := newSite(t)
	s.admitted("\"><script>alert(1)</script>\u202e", 3)
	page := s.send("writer", "identity=%22%3E%3Cscript%3E&done=%3Cscript%3E", "").Body.String()
	assert.Equal(t, 1, strings.Count(page, "<script>"))
	assert.Contains(t, page, `&lt;script&gt;alert(1)&lt;/script&gt;\u202e`)
	assert.True(t, strings.HasSuffix(page, "</html>"))
}

func TestAnOutageShows(t *testing.T) {
	s := newSite(t)
	s.FailStore()
	s.admitted("ann", 3)
	page := s.send("reader", "identity=ann", "").Body.String()
	for _, want := range []string{"The store is down", "switched off", "counted locally", "</html>"} {
		assert.Contains(t, page, want)
	}
}
