package beside

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	ginzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	middleware5 "github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/limittest"
	onEcho "github.com/ratelimit/ratelimit/echo"
	onEcho5 "github.com/ratelimit/ratelimit/echo/echo5"
	onGin "github.com/ratelimit/ratelimit/gin"
)

// This file tests a body that waits behind a middleware which makes it longer than was declared.

var decompressors = map[string]func(*core.Engine, http.HandlerFunc) http.Handler{
	"Gin": func(engine *core.Engine, h http.HandlerFunc) http.Handler {
		gin.SetMode(gin.ReleaseMode)
		r := gin.New()
		r.Use(ginzip.Gzip(ginzip.DefaultCompression, ginzip.WithDecompressFn(ginzip.DefaultDecompressHandle)), onGin.Gin(engine))
		r.POST("/", gin.WrapH(h))
		return r
	},
	"Echo v4": func(engine *core.Engine, h http.HandlerFunc) http.Handler {
		e := echo.New()
		e.POST("/", echo.WrapHandler(h), middleware.Decompress(), onEcho.Echo(engine))
		return e
	},
	"Echo v5": func(engine *core.Engine, h http.HandlerFunc) http.Handler {
		e := echo5.New()
		e.POST("/", echo5.WrapHandler(h), middleware5.Decompress(), onEcho5.Echo(engine))
		return e
	},
}

// randomText shrinks to two thirds in gzip.
func randomText(length int) string {
	var text strings.Builder
	for text.Len() < length {
		text.WriteString(rand.Text())
	}
	return text.String()[:length]
}

// postZipped returns the status, or zero if there is no answer.
func postZipped(ctx context.Context, t *testing.T, server *httptest.Server, text string) int {
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	_, err := io.WriteString(zipped, text)
	assert.NoError(t, err)
	assert.NoError(t, zipped.Close())
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, &body)
	assert.NoError(t, err)
	r.Header.Set("Content-Encoding", "gzip")
	res, err := server.Client().Do(r)
	if err != nil {
		return 0
	}
	assert.NoError(t, res.Body.Close())
	return res.StatusCode
}

func usedUp(t *testing.T) *limittest.Rig {
	rig := limittest.FromConfig(t, core.Config{
		Policies: map[string]core.Policy{"p": {Rate: "1/2s", Key: []string{"global"}, Wait: time.Minute}},
		Default:  core.Use("p"),
	})
	rig.Exhaust(core.Subject{}, "p")
	return rig
}

func TestACompressedPostThatHangsUpDoesNotRun(t *testing.T) {
	for name, build := range decompressors {
		t.Run(name, func(t *testing.T) {
			rig := usedUp(t)
			limited := build(rig.Engine, func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
			var ended atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				limited.ServeHTTP(w, r)
				ended.Store(true)
			}))
			defer server.Close()
			defer rig.Clock.Advance(time.Minute) // or a failure would hang
			ctx, hangUp := context.WithCancel(t.Context())
			go postZipped(ctx, t, server, randomText(300<<10))
			assert.NoError(t, rig.Clock.BlockUntilContext(ctx, 1))
			hangUp()
			assert.Eventually(t, ended.Load, 20*time.Second, time.Millisecond)
		})
	}
}

func TestACompressedBodyCountsByItsPlainLengthOnHTTP2(t *testing.T) {
	for name, build := range decompressors {
		t.Run(name, func(t *testing.T) {
			rig := usedUp(t)
			longest := randomText(1 << 20)
			server := httptest.NewUnstartedServer(build(rig.Engine, func(_ http.ResponseWriter, r *http.Request) {
				got, err := io.ReadAll(r.Body)
				assert.NoError(t, err)
				assert.True(t, longest == string(got), len(got)) //nolint:testifylint // a difference would be megabytes long
			}))
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			defer cancel()
			require.Equal(t, http.StatusTooManyRequests, postZipped(ctx, t, server, longest+randomText(1<<10)))

			status := make(chan int)
			go func() { status <- postZipped(ctx, t, server, longest) }()
			assert.NoError(t, rig.Clock.BlockUntilContext(ctx, 1))
			rig.Clock.Advance(2 * time.Second)
			assert.Equal(t, http.StatusOK, <-status)
		})
	}
}
