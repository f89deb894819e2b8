package ratelimit_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

// usedUp returns an engine at which the next request waits two seconds. Its clock stands
// still, so a request that is held does not come back by itself.
func usedUp(t *testing.T) *limittest.Rig {
	rig := limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"p": {Rate: "1/2s", Key: []string{"global"}, Wait: time.Minute}},
		Default:  core.Use("p"),
	})
	rig.Exhaust(core.Subject{}, "p")
	return rig
}

var echoBody = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
})

func post(t *testing.T, server *httptest.Server, body string) (status int, answer string, header http.Header) {
	res, err := server.Client().Post(server.URL, "text/plain", strings.NewReader(body))
	if !assert.NoError(t, err) {
		return 0, "", nil
	}
	defer res.Body.Close()
	got, err := io.ReadAll(res.Body)
	assert.NoError(t, err)
	return res.StatusCode, string(got), res.Header
}

func TestNoRequestIsHeldBeyondItsTime(t *testing.T) {
	const short = 500 * time.Millisecond
	for name, limit := range map[string]func(*http.Server){
		"WriteTimeout":                 func(s *http.Server) { s.WriteTimeout = short },
		"ReadTimeout":                  func(s *http.Server) { s.ReadTimeout = short },
		"TimeoutHandler":               func(s *http.Server) { s.Handler = http.TimeoutHandler(s.Handler, short, "") },
		"no time left for the handler": func(s *http.Server) { s.WriteTimeout = 2*time.Second + time.Millisecond },
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(ratelimit.HTTP(usedUp(t).Engine)(echoBody))
			limit(server.Config)
			server.Start()
			defer server.Close()
			status, _, header := post(t, server, "hello")
			assert.Equal(t, http.StatusTooManyRequests, status)
			assert.Contains(t, []string{"1", "2"}, header.Get("Retry-After"))
		})
	}
}

func TestTheTimeOfAuthenticationCounts(t *testing.T) {
	rig := limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"p": {Rate: "1/4s", Key: []string{"identity"}, Wait: time.Minute}},
		Default:  core.Use("9/hour", "p"),
	})
	ann := core.Identity{ID: "ann"}
	rig.Exhaust(core.Subject{Identity: ann}, "p")
	second := ratelimit.HTTPAfterAuth(rig.Engine, func(*http.Request) core.Identity {
		rig.Clock.Advance(2 * time.Second)
		return ann
	})
	server := httptest.NewUnstartedServer(ratelimit.HTTP(rig.Engine)(second(echoBody)))
	server.Config.WriteTimeout = 3 * time.Second
	server.Start()
	defer server.Close()
	status, _, _ := post(t, server, "")
	assert.Equal(t, http.StatusTooManyRequests, status)
}
