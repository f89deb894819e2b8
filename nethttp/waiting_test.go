package ratelimit_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func TestAPostThatHangsUpWhileItWaitsDoesNotRun(t *testing.T) {
	rig := usedUp(t)
	var ran atomic.Int64
	var ended sync.WaitGroup
	limited := ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { ran.Add(1) }))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer ended.Done()
		limited.ServeHTTP(w, r)
	}))
	defer server.Close()

	var conns []net.Conn
	for i := range 5 {
		ended.Add(1)
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 5\r\n\r\nhello")
		require.NoError(t, err)
		require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), i+1))
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		require.NoError(t, conn.Close())
	}
	ended.Wait()
	assert.Zero(t, ran.Load())
}

func TestAHandlerThatHasWaitedGetsItsBody(t *testing.T) {
	for _, body := range []string{"hello", strings.Repeat("large", 1<<19)} {
		rig := usedUp(t)
		server := httptest.NewServer(ratelimit.HTTP(rig.Engine)(echoBody))
		go func() {
			assert.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
			rig.Clock.Advance(2 * time.Second)
		}()
		status, answer, _ := post(t, server, body)
		assert.Equal(t, http.StatusOK, status)
		assert.True(t, body == answer, len(answer)) //nolint:testifylint // a difference would be megabytes long
		server.Close()
	}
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
