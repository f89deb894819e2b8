package limittest

import (
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/store"
)

//go:embed testdata/*.yaml
var caseFiles embed.FS

// NewStore returns a store that holds no counters of any other test. Engines that open
// the same one should share its counters; if they do not, the tests of that are skipped.
type NewStore func(t *testing.T) store.Store

// example and step follow the format described at the top of the files.
type example struct {
	Name, Config string
	Steps        []step
}

type step struct {
	At, Every, Req, Peer string
	Header               map[string][]string
	User, Plan, Org      string
	Reply, Settle        string
	N, Want              int
	Passed               *int
	Retry, Quota, Policy string
	Has                  map[string]string
	Violated             []string
}

// TestExamples runs the worked examples on one adapter and one store.
// TestAdapter and TestStore include it.
func TestExamples(t *testing.T, adapter Adapter, newStore NewStore) {
	TestExamplesExcept(t, adapter, newStore)
}

// TestExamplesExcept is TestExamples without those of these names, for a transport other than HTTP.
func TestExamplesExcept(t *testing.T, adapter Adapter, newStore NewStore, names ...string) {
	files, err := fs.Glob(caseFiles, "testdata/*.yaml")
	require.NoError(t, err)
	for _, file := range files {
		data, err := caseFiles.ReadFile(file)
		require.NoError(t, err)
		var examples []example
		require.NoError(t, yaml.Load(data, &examples, yaml.WithKnownFields()))
		for _, e := range examples {
			if !slices.Contains(names, e.Name) {
				t.Run(e.Name, func(t *testing.T) { e.run(t, adapter, newStore(t)) })
			}
		}
	}
}

func (e example) run(t *testing.T, adapter Adapter, s store.Store) {
	clock := clockwork.NewFakeClockAt(start)
	cfg := parse(t, e.Config)
	cfg.Clock = clock
	cfg.Store = s
	cfg.OnStoreFailure = core.FailDeny // a broken store must not look like a pass
	handler, err := adapter(exampleApp(newEngine(t, cfg)))
	require.NoError(t, err)
	for i, s := range e.Steps {
		if s.At != "" {
			clock.Advance(start.Add(duration(t, s.At)).Sub(clock.Now()))
		}
		s.run(t, handler, clock, fmt.Sprintf("step %d", i+1))
	}
}

func (s step) run(t *testing.T, handler http.Handler, clock *clockwork.FakeClock, where string) {
	var last *httptest.ResponseRecorder
	passed := 0
	for i := range max(s.N, 1) {
		if i > 0 && s.Every != "" {
			clock.Advance(duration(t, s.Every))
		}
		last = s.send(handler)
		if last.Code != http.StatusTooManyRequests {
			passed++
		}
		if s.Want != 0 {
			require.Equal(t, s.Want, last.Code, "%s, request %d: %s", where, i+1, last.Body)
		} else {
			require.Less(t, last.Code, http.StatusInternalServerError, "%s: %s", where, last.Body)
		}
	}
	if s.Passed != nil {
		assert.Equal(t, *s.Passed, passed, "%s: passed", where)
	}
	for _, headers := range []map[string]string{s.Has, {"Retry-After": s.Retry, "RateLimit": s.Quota, "RateLimit-Policy": s.Policy}} {
		for name, want := range headers {
			if want != "" {
				assert.Equal(t, want, cmp.Or(strings.Join(last.Result().Header.Values(name), "\n"), "-"), "%s: %s", where, name)
			}
		}
	}
	if s.Violated != nil {
		var body struct {
			Violated []string `json:"violated-policies"`
		}
		require.NoError(t, json.Unmarshal(last.Body.Bytes(), &body), where)
		assert.Equal(t, s.Violated, body.Violated, where)
	}
}

func (s step) request() *http.Request {
	method, target, _ := strings.Cut(cmp.Or(s.Req, "GET /ping"), " ")
	r := httptest.NewRequest(method, target, http.NoBody)
	r.RemoteAddr = net.JoinHostPort(cmp.Or(s.Peer, "192.0.2.1"), "40000")
	for name, lines := range s.Header {
		r.Header[http.CanonicalHeaderKey(name)] = lines
	}
	for name, value := range map[string]string{"User": s.User, "Plan": s.Plan, "Org": s.Org, "Reply": s.Reply, "Settle": s.Settle} {
		if value != "" {
			r.Header.Set("Test-"+name, value)
		}
	}
	return r
}

func (s step) send(handler http.Handler) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, s.request())
	return w
}

func parse(t *testing.T, text string, opts ...config.Option) core.Config {
	t.Helper()
	cfg, err := config.Parse("limits.yaml", []byte(text), opts...)
	require.NoError(t, err)
	return cfg
}

func duration(t *testing.T, text string) time.Duration {
	d, err := time.ParseDuration(text)
	require.NoError(t, err)
	return d
}
