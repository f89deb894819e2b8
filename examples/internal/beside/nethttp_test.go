package beside

import (
	"compress/gzip"
	"io"
	"log"
	"net/http"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/ratelimit/ratelimit/core"
	ratelimit "github.com/ratelimit/ratelimit/nethttp"
)

type httpMiddleware = func(http.Handler) http.Handler

func always[M any](m M) func() M { return func() M { return m } }

// wrappingWriters is net/http's middleware that replaces the writer or the context. Echo can mount it too.
var wrappingWriters = map[string]func() httpMiddleware{
	"TimeoutHandler": always(func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Minute, "") }),
	"otelhttp":       always(otelhttp.NewMiddleware("server")),
	"chi Compress":   always(middleware.Compress(1)),
	"chi Logger":     always(middleware.RequestLogger(&middleware.DefaultLogFormatter{Logger: log.New(io.Discard, "", 0)})),
	"a bare gzip":    always(bareGzip),
	"chi Timeout":    always(middleware.Timeout(time.Minute)),
}

// bareGzip is of the kind that writes a gzip stream even if the handler has written nothing.
func bareGzip(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		zipped := gzip.NewWriter(w)
		next.ServeHTTP(gzipWriter{w, zipped}, r)
		_ = zipped.Close() // the client may have left
	})
}

type gzipWriter struct {
	http.ResponseWriter
	zipped io.Writer
}

func (w gzipWriter) Write(b []byte) (int, error) { return w.zipped.Write(b) }

func buildChi(a *app, other httpMiddleware, at place) http.Handler {
	router := chi.NewRouter()
	router.Use(chain(ratelimit.HTTP(a.engine), ratelimit.HTTPAfterAuth(a.engine, func(*http.Request) core.Identity { return ann }), other, at)...)
	router.Post("/{path}", func(w http.ResponseWriter, r *http.Request) {
		status, way := a.serve(r)
		if way == bare {
			w.WriteHeader(status)
		} else {
			http.Error(w, "some text", status)
		}
	})
	return router
}

func TestNetHTTP(t *testing.T) { testBeside(t, wrappingWriters, buildChi) }

func TestChi(t *testing.T) {
	testBeside(t, map[string]func() httpMiddleware{
		"AllowContentEncoding": always(middleware.AllowContentEncoding("gzip")),
		"AllowContentType":     always(middleware.AllowContentType("application/json")),
		"BasicAuth":            always(middleware.BasicAuth("app", map[string]string{"ann": "secret"})),
		"CleanPath":            always(middleware.CleanPath),
		"ClientIPFromXFF":      always(middleware.ClientIPFromXFF("10.0.0.0/8")),
		"GetHead":              always(middleware.GetHead),
		"Heartbeat":            always(middleware.Heartbeat("/ping")),
		"NoCache":              always(middleware.NoCache),
		"PathRewrite":          always(middleware.PathRewrite("/old", "/api")),
		"Recoverer":            always(middleware.Recoverer),
		"RedirectSlashes":      always(middleware.RedirectSlashes),
		"RequestID":            always(middleware.RequestID),
		"RequestSize":          always(middleware.RequestSize(1 << 10)),
		"StripSlashes":         always(middleware.StripSlashes),
		"Throttle":             func() httpMiddleware { return middleware.Throttle(10) },
		"URLFormat":            always(middleware.URLFormat),
		"WithValue":            always(middleware.WithValue(place(0), "value")),
	}, buildChi)
}
