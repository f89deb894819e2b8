package ratelimit_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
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

// This file tests the memory for bodies that wait. They come from no socket, so only the server's is in use.

// zeros never ends.
type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

// upload returns a POST in this major version of HTTP.
func upload(ctx context.Context, client string, version int, length int64) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", io.LimitReader(zeros{}, length))
	r.RemoteAddr = client + ":1"
	r.ProtoMajor = version
	r.ContentLength = length
	return r
}

func statusOf(h http.Handler, r *http.Request) int {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w.Code
}

// usedUpFor returns an engine at which so many requests wait for the next second.
func usedUpFor(t *testing.T, requests int) *limittest.Rig {
	rig := limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"p": {Rate: fmt.Sprint(requests, "/second"), Key: []string{"global"}, Wait: time.Minute}},
		Default:  core.Use("p"),
	})
	rig.Exhaust(core.Subject{}, "p")
	return rig
}

func heapMiB() int {
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc >> 20)
}

func TestBodiesStayWithinTheBudget(t *testing.T) {
	const requests, length = 400, 600 << 10
	rig := usedUpFor(t, requests)
	var read, uploads sync.WaitGroup
	read.Add(requests)
	finish := make(chan struct{})
	limited := ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		assert.NoError(t, err)
		assert.EqualValues(t, length, n)
		read.Done()
		<-finish
		runtime.KeepAlive(r) // as a server does
	}))
	before := heapMiB()
	for i := range requests {
		uploads.Go(func() { statusOf(limited, upload(t.Context(), fmt.Sprint("192.0.2.", i%200), 1, length)) })
	}
	require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), requests))
	assert.InDelta(t, 64, heapMiB()-before, 4, "while they wait")
	rig.Clock.Advance(time.Second)
	read.Wait()
	assert.Less(t, heapMiB()-before, 4, "while their handlers go on")
	close(finish)
	uploads.Wait()
}

func TestABodyCountsUntilItIsReadOrItsRequestEnds(t *testing.T) {
	const share, length = 16, 1 << 20
	for name, handle := range map[string]func(r *http.Request, stay <-chan struct{}){
		"it is read": func(r *http.Request, stay <-chan struct{}) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-stay
		},
		"the handler returns": func(*http.Request, <-chan struct{}) {},
		"the handler panics":  func(*http.Request, <-chan struct{}) { panic(http.ErrAbortHandler) },
	} {
		t.Run(name, func(t *testing.T) {
			rig := usedUpFor(t, share)
			var inside atomic.Int64
			var uploads sync.WaitGroup
			defer uploads.Wait()
			goOn := make(chan struct{})
			stay, leave := context.WithCancel(t.Context())
			defer leave()
			limited := ratelimit.HTTP(rig.Engine)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				inside.Add(1)
				<-goOn
				handle(r, stay.Done())
			}))
			for range share {
				uploads.Go(func() {
					defer func() { _ = recover() }()
					statusOf(limited, upload(t.Context(), "192.0.2.1", 2, length))
				})
			}
			require.NoError(t, rig.Clock.BlockUntilContext(t.Context(), share))
			assert.False(t, isRead(t, limited, length), "while they wait")
			rig.Clock.Advance(time.Second)
			require.Eventually(t, func() bool { return inside.Load() == share }, 20*time.Second, time.Millisecond)
			assert.False(t, isRead(t, limited, length), "while their handlers have not read them")
			assert.True(t, isRead(t, limited, 8<<10), "a small one always fits")
			close(goOn)
			assert.Eventually(t, func() bool { return isRead(t, limited, length) }, 20*time.Second, time.Millisecond)
		})
	}
}

// isRead reports whether a body on HTTP/2 finds room to wait. If it does, its client hangs up.
func isRead(t *testing.T, limited http.Handler, length int64) (read bool) {
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	r := upload(ctx, "192.0.2.1", 2, length)
	r.Body = io.NopCloser(readerFunc(func([]byte) (int, error) {
		read = true
		hangUp()
		return 0, io.ErrUnexpectedEOF
	}))
	assert.Equal(t, http.StatusTooManyRequests, statusOf(limited, r))
	return read
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestABodyThatPanicsKeepsNoMemory(t *testing.T) {
	limited := ratelimit.HTTP(usedUpFor(t, 1).Engine)(ok)
	for range 20 {
		r := upload(t.Context(), "192.0.2.1", 2, 1<<20)
		r.Body = io.NopCloser(readerFunc(func([]byte) (int, error) { panic(http.ErrAbortHandler) }))
		assert.Panics(t, func() { statusOf(limited, r) })
	}
}
