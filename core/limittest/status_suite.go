package limittest

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/internal/testsupport/testlog"
)

// This file tests what hangs on a response's status.

func (s adapterSuite) downloads(t *testing.T) {
	long := strings.Repeat("a", 16<<10) // more than the server keeps back
	flush := func(w http.ResponseWriter) { assert.NoError(t, http.NewResponseController(w).Flush()) }
	for name, begin := range map[string]func(http.ResponseWriter){
		"Flush":       flush,
		"Write":       func(w http.ResponseWriter) { _, _ = w.Write([]byte(long)) },
		"WriteString": func(w http.ResponseWriter) { _, _ = io.WriteString(w, long) },
		"Copy":        func(w http.ResponseWriter) { _, _ = io.Copy(w, io.LimitReader(strings.NewReader(long), 1<<20)) },
	} {
		t.Run(name, func(t *testing.T) {
			handler, _ := s.build(t, parse(t, "default: [{rate: 3/15 minutes, countStatus: [401], key: global}]"), ping(func(x Exchange) {
				replyAsTold(x)
				begin(x.Writer)
				<-t.Context().Done()
			}))
			server, _ := serve(t, handler)
			download := func(reply string) *http.Response {
				r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/ping", http.NoBody)
				require.NoError(t, err)
				r.Header.Set("Test-Reply", reply)
				res, err := server.Client().Do(r) // its body stays open until the test ends
				require.NoError(t, err)
				return res
			}
			for range 5 {
				require.Equal(t, http.StatusOK, download("200").StatusCode)
			}
			for range 3 {
				require.Equal(t, http.StatusUnauthorized, download("401").StatusCode)
			}
			assert.Equal(t, "900", download("200").Header.Get("Retry-After"), "the three failures are final")
		})
	}
}

// A copy that fails before its first byte has sent no 200, as when a wrong password cannot decrypt a file.
func (s adapterSuite) failedCopy(t *testing.T) {
	handler, _ := s.build(t, parse(t, "default: [{rate: 2/hour, countStatus: 401}]"), ping(func(x Exchange) {
		_, err := io.Copy(x.Writer, iotest.ErrReader(errors.New("wrong password")))
		assert.Error(t, err)
		x.Writer.WriteHeader(http.StatusUnauthorized)
	}))
	server, served := serve(t, handler)
	var got []int
	for range 3 {
		got = append(got, exchange(t, server, "GET /ping HTTP/1.1\r\nHost: a\r\n\r\n").StatusCode)
		<-served
	}
	assert.Equal(t, []int{401, 401, 429}, got)
}

func (s adapterSuite) callStatus(t *testing.T) {
	inBody := func(x Exchange, code string) io.Reader {
		x.Writer.Header().Set("Content-Type", "application/grpc-web")
		return strings.NewReader("\x80\x00\x00\x00\x10grpc-status:" + code + "\r\n")
	}
	for name, answer := range map[string]func(x Exchange, code string){
		"in the headers": func(x Exchange, code string) { x.Writer.Header().Set("Grpc-Status", code) },
		"in the trailers": func(x Exchange, code string) {
			x.Writer.Header().Set("Content-Type", "application/grpc")
			assert.NoError(t, http.NewResponseController(x.Writer).Flush())
			x.Writer.Header().Set(http.TrailerPrefix+"Grpc-Status", code)
		},
		"in a string": func(x Exchange, code string) { _, _ = io.Copy(x.Writer, inBody(x, code)) },
		"in a copy":   func(x Exchange, code string) { _, _ = io.Copy(x.Writer, io.LimitReader(inBody(x, code), 99)) },
	} {
		handler, _ := s.build(t, parse(t, "default: [{rate: 1/hour, countStatus: 401}]"), ping(func(x Exchange) { answer(x, x.Request.URL.RawQuery) }))
		server, served := serve(t, handler)
		var got []int
		for _, code := range []string{"00", "05", "16", "00"} {
			got = append(got, exchange(t, server, "GET /ping?"+code+" HTTP/1.1\r\nHost: a\r\n\r\n").StatusCode)
			<-served
		}
		assert.Equal(t, []int{200, 200, 200, 429}, got, name)
	}

	handler, _ := s.build(t, parse(t, "default: [{rate: 1/hour, countStatus: 401}]"), ping(func(x Exchange) {
		x.Writer.Header().Set("Content-Type", "application/grpc")
	}))
	assert.Equal(t, []int{200, 429}, statuses(handler, step{}, 2), "a call without a status counts")
}

func (s adapterSuite) callStatusBesideAnError(t *testing.T) {
	for name, c := range map[string]struct {
		status            int
		contentType, code string
		counts            bool
	}{
		"a call fails under a 404":      {404, "application/grpc", "16", true},
		"a call succeeds under a 401":   {401, "application/grpc", "0", false},
		"a 401 without a call's status": {401, "application/grpc", "", true},
		"a 502 without one":             {502, "application/grpc", "", false},
		"a gateway's 401 in JSON":       {401, "application/json", "0", true},
	} {
		handler, _ := s.build(t, parse(t, "default: [{rate: 1/hour, countStatus: 401}]"), ping(func(x Exchange) {
			x.Writer.Header().Set("Content-Type", c.contentType)
			x.Writer.WriteHeader(c.status)
			assert.NoError(t, http.NewResponseController(x.Writer).Flush())
			x.Writer.Header().Set(http.TrailerPrefix+"Grpc-Status", c.code)
		}))
		assert.Equal(t, c.counts, statuses(handler, step{}, 2)[1] == http.StatusTooManyRequests, name)
	}
}

func (s adapterSuite) neverSettled(t *testing.T) {
	warnings := func(requests ...step) int {
		var log testlog.Log
		cfg := parse(t, "{policies: {tokens: {rate: 99/hour, settle: true}}, default: tokens}")
		cfg.Logger = log.Logger()
		handler, _ := s.build(t, cfg, oneStage)
		for _, request := range requests {
			request.send(handler)
		}
		return log.Count(`call ratelimit.Settle before the handler returns, or remove settle from the policy" policy=tokens`)
	}
	assert.Equal(t, 1, warnings(step{}, step{}, step{}))
	assert.Zero(t, warnings(step{Reply: "400"}, step{Req: "GET /missing"}, step{Settle: "1"}, step{}))
}
