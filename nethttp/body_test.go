package ratelimit_test

import (
	"bufio"
	"context"
	"errors"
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

// This file tests what becomes of the body of a request that waits, on real connections.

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

// admitOnceItWaits moves the clock past the wait of the next request.
func admitOnceItWaits(t *testing.T, rig *limittest.Rig) {
	var admitting sync.WaitGroup
	t.Cleanup(admitting.Wait)
	admitting.Go(func() {
		assert.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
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

// dial sends the start of a request, on a connection that lasts until the test ends.
func dial(t *testing.T, server *httptest.Server, text string) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() }) // the test may have done so
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	write(t, conn, text)
	return conn, bufio.NewReader(conn)
}

func write(t *testing.T, conn net.Conn, text string) {
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func nextStatus(t *testing.T, answers *bufio.Reader) int {
	res, err := http.ReadResponse(answers, nil)
	require.NoError(t, err)
	require.NoError(t, res.Body.Close())
	return res.StatusCode
}

// headOf is that of a POST whose client sends its body once the server begins to read.
func headOf(length int) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", length)
}

func serve(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

// MaxBytesReader writes to the response's headers, so under the race detector a read on another goroutine fails this.
func TestABodyThatPassesItsSizeLimitAsItsTurnComes(t *testing.T) {
	rig := usedUp(t)
	server := serve(t, http.MaxBytesHandler(ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.Equal(t, "hello", string(body))
		if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	})), 5))
	for range 50 {
		conn, answers := dial(t, server, headOf(11))
		require.Equal(t, http.StatusContinue, nextStatus(t, answers))
		rig.Clock.Advance(2 * time.Second)
		write(t, conn, "hello world")
		require.Equal(t, http.StatusRequestEntityTooLarge, nextStatus(t, answers))
	}
}

func TestALateBodyThatNobodyReadsIsNoRequest(t *testing.T) {
	const inner = "GET /inner HTTP/1.1\r\nHost: test\r\n\r\n"
	rig, mux := usedUp(t), http.NewServeMux()
	mux.HandleFunc("/inner", func(http.ResponseWriter, *http.Request) { t.Error("the body has run") })
	mux.Handle("/last", http.NotFoundHandler())
	mux.Handle("/", ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
	})))
	conn, answers := dial(t, serve(t, mux), fmt.Sprintf("POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n", len(inner)))
	time.Sleep(100 * time.Millisecond) // nothing shows when it has found no room
	rig.Clock.Advance(2 * time.Second)
	time.Sleep(200 * time.Millisecond)
	write(t, conn, inner+"GET /last HTTP/1.1\r\nHost: test\r\n\r\n")
	assert.Equal(t, http.StatusOK, nextStatus(t, answers))
	assert.Equal(t, http.StatusNotFound, nextStatus(t, answers))
}

func TestASlowUploadTakesItsPlaceOnceItsBodyIsIn(t *testing.T) {
	rig := usedUp(t)
	server := serve(t, ratelimit.HTTP(rig.Engine)(echoBody))
	slow, slowAnswers := dial(t, server, headOf(5))
	require.Equal(t, http.StatusContinue, nextStatus(t, slowAnswers))
	rig.Clock.Advance(time.Hour) // far longer than the policy's wait
	rig.Exhaust(core.Subject{}, "p")

	_, quickAnswers := dial(t, server, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
	require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
	write(t, slow, "hello")
	require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 2))
	rig.Clock.Advance(2 * time.Second)
	assert.Equal(t, http.StatusOK, nextStatus(t, quickAnswers))
	rig.Clock.Advance(2 * time.Second)
	assert.Equal(t, http.StatusOK, nextStatus(t, slowAnswers))
}

func TestAHangUpWithinTheBodyIsNotCharged(t *testing.T) {
	rig := usedUp(t)
	server := serve(t, ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })))
	conn, answers := dial(t, server, headOf(5))
	require.Equal(t, http.StatusContinue, nextStatus(t, answers))
	rig.Clock.Advance(2 * time.Second)
	require.NoError(t, conn.Close())
	server.Close() // it waits for the request
	d, err := rig.Engine.Peek(t.Context(), core.Subject{}, "p")
	require.NoError(t, err)
	assert.True(t, d.Allowed())
}

func TestARequestThatWouldGetNoPlaceIsNotAskedForItsBody(t *testing.T) {
	rig := limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "1/2s", Wait: 3 * time.Second}}})
	server := serve(t, ratelimit.HTTP(rig.Engine)(echoBody))
	post(t, server, "")
	dial(t, server, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
	require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 1))
	_, answers := dial(t, server, headOf(5))
	assert.Equal(t, http.StatusTooManyRequests, nextStatus(t, answers))
}

func TestOneClientsUploadsLeaveRoomForAnothers(t *testing.T) {
	rig := limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"p": {Rate: "1/100ms", Key: []string{"global"}, Wait: time.Minute}},
		Default:  core.Use("p"),
	})
	rig.Exhaust(core.Subject{}, "p")
	ended := make(chan struct{}, 2)
	limited := ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a handler ran") }))
	ctx, hangUp := context.WithCancel(t.Context())
	var uploads sync.WaitGroup
	defer uploads.Wait()
	defer hangUp()
	for range 90 {
		uploads.Go(func() { limited.ServeHTTP(httptest.NewRecorder(), upload(ctx, "192.0.2.1", 1, 1<<20)) })
	}
	require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 90))

	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r)
		ended <- struct{}{}
	}))
	for _, length := range []int{100, 500 << 10} {
		conn, answers := dial(t, server, headOf(length))
		require.Equal(t, http.StatusContinue, nextStatus(t, answers))
		write(t, conn, strings.Repeat("a", length))
		require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), 91))
		require.NoError(t, conn.Close())
		<-ended
	}
}

// serveHTTP2 returns a server whose client has opened its one connection. Only the root is limited.
func serveHTTP2(t *testing.T, limited http.Handler) *httptest.Server {
	mux := http.NewServeMux()
	mux.Handle("/{$}", limited)
	mux.Handle("/free", echoBody)
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	postFree(t, server, "")
	return server
}

func postFree(t *testing.T, server *httptest.Server, body string) {
	res, err := server.Client().Post(server.URL+"/free", "text/plain", strings.NewReader(body))
	require.NoError(t, err)
	defer res.Body.Close()
	answer, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	require.Equal(t, 2, res.ProtoMajor)
	require.Len(t, answer, len(body))
}

func TestALongUploadOnHTTP2IsRejectedAtOnce(t *testing.T) {
	rig := usedUp(t)
	server := serveHTTP2(t, ratelimit.HTTP(rig.Engine)(echoBody))
	long := strings.Repeat("a", 3<<20)
	status, _, header := post(t, server, long)
	assert.Equal(t, http.StatusTooManyRequests, status)
	assert.Equal(t, "2", header.Get("Retry-After"), "a retry cannot wait either")
	postFree(t, server, strings.Repeat("a", 10<<10))

	rig.Clock.Advance(2 * time.Second)
	status, _, _ = post(t, server, long)
	assert.Equal(t, http.StatusOK, status)
}

func TestARequestThatCannotWaitIsToldWhenTheLineHasGone(t *testing.T) {
	for name, cannotWait := range map[string]func(*testing.T) *http.Request{
		"a long upload": func(t *testing.T) *http.Request { return upload(t.Context(), "192.0.2.1", 2, 2<<20) },
		"a near deadline": func(t *testing.T) *http.Request {
			r := upload(t.Context(), "192.0.2.1", 2, 0)
			server := &http.Server{ReadTimeout: time.Microsecond}
			return r.WithContext(context.WithValue(t.Context(), http.ServerContextKey, server))
		},
	} {
		for _, algorithm := range []string{"fixed-window", "elastic-window", "moving-window", "token-bucket"} {
			t.Run(name+"/"+algorithm, func(t *testing.T) {
				rig := limittest.FromConfig(t, core.Config{Default: core.List{{Rate: "1/2s", Algorithm: algorithm, Wait: time.Minute}}})
				limited := ratelimit.HTTP(rig.Engine)(ok)
				statuses := make(chan int)
				for waiting := range 4 {
					go func() { statuses <- statusOf(limited, upload(t.Context(), "192.0.2.1", 2, 0)) }()
					if waiting == 0 {
						require.Equal(t, http.StatusOK, <-statuses)
					}
					require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), waiting))
				}
				w := httptest.NewRecorder()
				limited.ServeHTTP(w, cannotWait(t))
				assert.Equal(t, "8", w.Header().Get("Retry-After"))
				assert.Contains(t, w.Header().Get("RateLimit"), ";t=8")

				for waiting := 3; waiting > 0; waiting-- {
					require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), waiting))
					rig.Clock.Advance(2 * time.Second)
					require.Equal(t, http.StatusOK, <-statuses)
				}
				rig.Clock.Advance(2 * time.Second)
				assert.Equal(t, http.StatusOK, statusOf(limited, cannotWait(t)))
			})
		}
	}
}

func TestLongUploadsWithSlotsAreNotHeldUpOnHTTP2(t *testing.T) {
	engine := limittest.FromConfig(t, core.Config{Default: core.List{{Concurrent: 2, Wait: time.Minute}}}).Engine
	var inside atomic.Int64
	read := make(chan struct{})
	server := serveHTTP2(t, ratelimit.HTTP(engine)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		inside.Add(1)
		<-read
		_, err := io.CopyN(io.Discard, r.Body, 8<<20)
		assert.NoError(t, err)
	})))
	statuses := make(chan int)
	for range 4 {
		go func() {
			status, _, _ := post(t, server, strings.Repeat("a", 8<<20))
			statuses <- status
		}()
	}
	assert.Equal(t, []int{429, 429}, []int{<-statuses, <-statuses}, "while the other two have their slots")
	close(read)
	assert.Equal(t, []int{200, 200}, []int{<-statuses, <-statuses})
	assert.EqualValues(t, 2, inside.Load())
}

func TestAStreamWaitsUnreadOnHTTP2(t *testing.T) {
	rig := usedUp(t)
	server := serveHTTP2(t, ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).Flush())
		echoBody(w, r)
	})))
	admitOnceItWaits(t, rig)
	body, client := io.Pipe()
	res, err := server.Client().Post(server.URL, "text/plain", body)
	require.NoError(t, err)
	defer res.Body.Close()
	_, err = io.WriteString(client, "after the answer has begun")
	require.NoError(t, errors.Join(err, client.Close()))
	answer, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	assert.Equal(t, "after the answer has begun", string(answer))
}
