package logs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	middleware5 "github.com/labstack/echo/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

// requests are by two clients, of which one exceeds the limit on "/a b".
var requests = [][2]string{{"198.51.100.1", "/a%20b?x=%22"}, {"198.51.100.1", "/a%20b"}, {"198.51.100.1", "/error"}, {"2001:db8::1", "/a%20b"}}

const agent = `a "b" status=500 | remote_ip=192.0.2.66`

func replay(t *testing.T, command, log string, flags ...string) {
	t.Helper()
	limits := e2e.File(t, "limits.yaml", `{trustedProxies: 127.0.0.1, routes: {"/a%20b": 1/minute}}`)
	out, err := e2e.Command(command, append([]string{"replay", limits, log, "--json"}, flags...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	var report struct{ Requests, Rejected, Unreadable int }
	require.NoError(t, json.Unmarshal(out, &report))
	assert.Equal(t, []int{4, 1, 0}, []int{report.Requests, report.Rejected, report.Unreadable}, "%s", out)
}

func onGin(w io.Writer) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	r := gin.New()
	r.Use(gin.LoggerWithWriter(w))
	r.GET("/error", func(c *gin.Context) { _ = c.Error(errors.New("broken")) })
	return r
}

func onEcho(logger echo.MiddlewareFunc) http.Handler {
	e := echo.New()
	e.Use(logger)
	return e
}

func TestRealLogs(t *testing.T) {
	command := e2e.Build(t, "github.com/ratelimit/ratelimit/core/cmd/ratelimit")
	for name, build := range map[string]func(io.Writer) http.Handler{
		"Gin":           func(w io.Writer) http.Handler { gin.DisableConsoleColor(); return onGin(w) },
		"Gin in colour": func(w io.Writer) http.Handler { gin.ForceConsoleColor(); return onGin(w) },
		"Echo's Logger": func(w io.Writer) http.Handler {
			return onEcho(middleware.LoggerWithConfig(middleware.LoggerConfig{Output: w})) //nolint:staticcheck // people still use it
		},
		"Echo's RequestLogger": func(w io.Writer) http.Handler {
			log.SetFlags(log.LstdFlags)
			log.SetOutput(w)
			return onEcho(middleware.RequestLogger())
		},
		"Echo's RequestLogger as text": func(w io.Writer) http.Handler {
			slog.SetDefault(slog.New(slog.NewTextHandler(w, nil)))
			return onEcho(middleware.RequestLogger())
		},
		"Echo v5": func(w io.Writer) http.Handler {
			e := echo5.New()
			e.Logger = slog.New(slog.NewJSONHandler(w, nil))
			e.Use(middleware5.RequestLogger())
			return e
		},
	} {
		t.Run(name, func(t *testing.T) {
			defer slog.SetDefault(slog.Default())
			var written bytes.Buffer
			handler := build(&written)
			for _, request := range requests {
				r := httptest.NewRequest(http.MethodGet, request[1], http.NoBody)
				r.RemoteAddr, r.Header["User-Agent"] = net.JoinHostPort(request[0], "1"), []string{agent}
				handler.ServeHTTP(httptest.NewRecorder(), r)
			}
			replay(t, command, e2e.File(t, "access.log", written.String()))
		})
	}
	t.Run("nginx", func(t *testing.T) {
		const own = `log_format own '$msec $remote_addr "$http_user_agent" $http_x_forwarded_for '
			'$request_method $request_uri $status $request_time';`
		const asJSON = `log_format json escape=json '{"time":"$time_iso8601","addr":"$remote_addr","agent":"$http_user_agent",'
			'"xff":"$http_x_forwarded_for","request":"$request","status":$status}';`
		dir := t.TempDir()
		nginx := e2e.StartDaemon(t, "nginx", func(port string) []string {
			return []string{"-p", dir, "-e", "stderr", "-c", e2e.File(t, "nginx.conf", fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; events {}
				http { %s %s client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
				server { listen 127.0.0.1:%s; access_log own.log own; access_log json.log json; return 204; } }`, own, asJSON, port))}
		})
		for _, request := range requests {
			e2e.Get(t, "http://"+nginx.Addr+request[1], "X-Forwarded-For: 203.0.113.5, "+request[0], "User-Agent: "+agent)
		}
		require.Eventually(t, func() bool {
			text, _ := os.ReadFile(dir + "/json.log")
			return bytes.Count(text, []byte("\n")) == len(requests)
		}, 20*time.Second, time.Millisecond)
		replay(t, command, dir+"/own.log", "--log-format", own)
		replay(t, command, dir+"/json.log", "--log-format", asJSON)
		replay(t, command, dir+"/json.log", "--fields", "time=time,ip=addr,forwarded=xff,request=request,status=status")
	})
}
