package ratelimit_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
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
		admitOnceItWaits(t, rig)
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

// admitOnceItWaits moves the clock past the wait of the next request.
func admitOnceItWaits(t *testing.T, rig *limittest.Rig) {
	var admitting sync.WaitGroup
	t.Cleanup(admitting.Wait)
	admitting.Go(func() {
		assert.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
		time.Sleep(50 * time.Millisecond) // for the body to be read ahead
		rig.Clock.Advance(2 * time.Second)
	})
}

// exchange sends some text, and returns all that the server says until it closes the connection.
func exchange(t *testing.T, server *httptest.Server, text string) string {
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }() // the server may have done so
	go func() { _, _ = io.WriteString(conn, text) }()
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(20*time.Second)))
	answer, err := io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	return string(answer)
}

func TestWhatIsLeftOfABodyIsNoRequest(t *testing.T) {
	const inner = "GET /inside HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n"
	body := strings.Repeat("a", 1<<20) + inner + strings.Repeat("b", 1<<20)
	for name, framing := range map[string]string{
		"a length": fmt.Sprintf("Content-Length: %d\r\n\r\n", len(body)),
		"chunks":   fmt.Sprintf("Transfer-Encoding: chunked\r\n\r\n%x\r\n", len(body)),
	} {
		t.Run(name, func(t *testing.T) {
			rig, mux := usedUp(t), http.NewServeMux()
			mux.HandleFunc("/inside", func(http.ResponseWriter, *http.Request) { t.Error("a part of the body has run") })
			mux.Handle("/", ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer r.Body.Close()
				w.WriteHeader(http.StatusRequestEntityTooLarge)
			})))
			server := httptest.NewServer(mux)
			defer server.Close()
			admitOnceItWaits(t, rig)
			answer := exchange(t, server, "POST / HTTP/1.1\r\nHost: test\r\n"+framing+body)
			assert.Equal(t, 1, strings.Count(answer, "HTTP/1.1 "), answer)
		})
	}
}

func TestNoReadOutlastsTheMiddleware(t *testing.T) {
	rig := usedUp(t)
	body := &watchedBody{}
	limited := ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Eventually(t, func() bool { return body.reads.Load() == 1 }, 10*time.Second, time.Millisecond, "it is reading ahead")
		http.NotFound(w, r)
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body.ReadCloser = r.Body
		r = r.WithContext(r.Context())
		r.Body = body
		limited.ServeHTTP(w, r)
		assert.Zero(t, body.reads.Load(), "such a reader may now go back to its pool")
	}))
	defer server.Close()
	admitOnceItWaits(t, rig)
	assert.Contains(t, exchange(t, server, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\nthen it stalls"), "404")
}

// watchedBody counts the reads that are under way.
type watchedBody struct {
	io.ReadCloser
	reads atomic.Int64
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.reads.Add(1)
	defer b.reads.Add(-1)
	return b.ReadCloser.Read(p)
}

func TestUploadsThatWaitStallNoOtherOnHTTP2(t *testing.T) {
	const uploaders = 8
	engine := limittest.FromConfig(t, core.Config{Default: core.List{{Concurrent: 1, Wait: 20 * time.Second}}}).Engine
	var arrived atomic.Int64
	limited := ratelimit.HTTP(engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The first upload keeps its slot until the others are there to wait for it.
		assert.Eventually(t, func() bool { return arrived.Load() == uploaders }, 10*time.Second, 10*time.Millisecond)
		echoBody(w, r)
	}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 0 {
			arrived.Add(1)
			limited.ServeHTTP(w, r)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	post(t, server, "") // it opens the one connection
	var uploads sync.WaitGroup
	for range uploaders {
		uploads.Go(func() {
			status, answer, _ := post(t, server, strings.Repeat("a", 900<<10))
			assert.Equal(t, []int{http.StatusOK, 900 << 10}, []int{status, len(answer)})
		})
	}
	uploads.Wait()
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
