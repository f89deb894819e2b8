package ratelimit_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

// upgrading answers with a 101, and then gives the connection to talk.
func upgrading(t *testing.T, talk func(*net.TCPConn)) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: talk\r\n\r\n")
			talk(conn.(*net.TCPConn))
			assert.NoError(t, conn.Close())
		}
	}))
	t.Cleanup(server.Close)
	return server
}

// dialUpgraded returns a connection after its 101, and the reader of what follows that.
func dialUpgraded(t *testing.T, h http.Handler) (*net.TCPConn, io.Reader) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	conn, err := net.DialTCP("tcp", nil, server.Listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: talk\r\n\r\n")
	require.NoError(t, err)
	reader := bufio.NewReader(conn)
	res, err := http.ReadResponse(reader, nil) //nolint:bodyclose // a 101 has none
	require.NoError(t, err)
	require.Equal(t, http.StatusSwitchingProtocols, res.StatusCode)
	return conn, reader
}

func oneSlot(t *testing.T) *core.Engine {
	return limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"slot": {Concurrent: 1, Key: []string{"global"}}, "calls": {Rate: "9/hour"}},
		Default:  core.Use("slot"),
	}).Engine
}

func limitedProxyTo(t *testing.T, backend *httptest.Server) http.Handler {
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	engine, proxy := oneSlot(t), httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = ratelimit.Transport(engine, backend.Client().Transport, "calls")
	return ratelimit.HTTP(engine)(proxy)
}

func TestAnUpgradedConnectionCanBeHalfClosed(t *testing.T) {
	// Each side answers late, so that a proxy which took the half for the whole has closed by then.
	const late = 50 * time.Millisecond
	t.Run("by the client", func(t *testing.T) {
		conn, reader := dialUpgraded(t, limitedProxyTo(t, upgrading(t, func(conn *net.TCPConn) {
			_, _ = io.ReadAll(conn)
			time.Sleep(late)
			_, _ = io.WriteString(conn, "answer")
		})))
		require.NoError(t, conn.CloseWrite())
		answer, _ := io.ReadAll(reader)
		assert.Equal(t, "answer", string(answer))
	})
	t.Run("by the backend", func(t *testing.T) {
		heard := make(chan string, 1)
		conn, reader := dialUpgraded(t, limitedProxyTo(t, upgrading(t, func(conn *net.TCPConn) {
			assert.NoError(t, conn.CloseWrite())
			answer, _ := io.ReadAll(conn)
			heard <- string(answer)
		})))
		_, _ = io.ReadAll(reader)
		time.Sleep(late)
		_, _ = io.WriteString(conn, "answer")
		_ = conn.CloseWrite()
		assert.Equal(t, "answer", <-heard)
	})
}

// unwrapOnly is a writer of the kind that leaves all else to a ResponseController.
type unwrapOnly struct{ http.ResponseWriter }

func (w unwrapOnly) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestAHijackThroughUnwrapKeepsItsSlot(t *testing.T) {
	engine, taken := oneSlot(t), make(chan net.Conn, 1)
	limited := ratelimit.HTTP(engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		assert.NoError(t, err)
		taken <- conn
	}))
	conns := make(chan net.Conn, 1)
	dialUpgraded(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(unwrapOnly{w}, r)
		conn := <-taken
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		conns <- conn
	}))
	used := func() int64 {
		d, err := engine.Peek(t.Context(), core.Subject{}, "slot")
		require.NoError(t, err)
		return slices.Collect(d.Quotas())[0].Used
	}
	assert.EqualValues(t, 1, used())
	require.NoError(t, (<-conns).Close())
	assert.Zero(t, used())
}

func TestWithBodyCanCloseAWebSocket(t *testing.T) {
	const tryAgainLater = "\x88\x02\x03\xf5" // a close frame with 1013
	engine := oneSlot(t)
	_, err := engine.Take(t.Context(), core.Subject{}, "slot")
	require.NoError(t, err)
	limited := ratelimit.HTTP(engine, ratelimit.WithBody(func(w http.ResponseWriter, _ *http.Request, _ core.Decision) {
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		conn, _, err := w.(http.Hijacker).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n"+tryAgainLater)
			assert.NoError(t, conn.Close())
		}
	}))(ok)
	_, reader := dialUpgraded(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(noStatus{unwrapOnly{w}, t}, r)
	}))
	frame, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, tryAgainLater, string(frame))
}

// noStatus fails its test if it is given one.
type noStatus struct {
	unwrapOnly
	t *testing.T
}

func (w noStatus) WriteHeader(status int) { w.t.Errorf("a %d after the hijack", status) }

func TestWithBodyKeepsItsStatusWhenItFlushes(t *testing.T) {
	limited := ratelimit.HTTP(core.MustRate("1/hour"), ratelimit.WithBody(func(w http.ResponseWriter, _ *http.Request, _ core.Decision) {
		w.(http.Flusher).Flush()
	}))(ok)
	assert.Equal(t, []int{200, 429}, send(limited, "GET /", "GET /"))
}
