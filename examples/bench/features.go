package main

import (
	"fmt"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/admin"
	"github.com/ratelimit/ratelimit/core/config"
	onecho "github.com/ratelimit/ratelimit/echo"
	ongin "github.com/ratelimit/ratelimit/gin"
	onhttp "github.com/ratelimit/ratelimit/nethttp"
)

// feature is a policy file, and what to do with its engine before the first request.
type feature struct {
	name, file string
	prepare    func(*core.Engine)
}

func policy(options string) string {
	return "policies: {p: {rate: " + rateText + ", " + options + "}}\ndefault: p\n"
}

func manyAddresses(n int) string { return "[" + strings.Join(addresses(2*n, "")[n:], ", ") + "]" }

func features(dir string) []feature {
	return []feature{
		{name: "plain", file: policy("")},
		{name: "token-bucket", file: policy("algorithm: token-bucket")},
		{name: "key: network", file: policy("key: network")},
		{name: "key: header", file: policy(`key: "header:X-Api-Key"`)},
		{name: "key: query", file: policy(`key: "query:key"`)},
		{name: "key: two parts", file: policy("key: [identity, endpoint]")},
		{name: "behind a proxy", file: policy("") + "trustedProxies: 11.0.0.0/8"},
		{name: "8,000 exempt", file: policy("") + "exempt: {ips: " + strings.ReplaceAll(manyAddresses(8000), "11.0.", "12.0.") + "}"},
		{name: "three policies", file: "policies: {p: " + rateText + ", q: 1000000000/day, r: 1000000000/minute}\ndefault: [p, q, r]"},
		{name: "countStatus", file: policy("countStatus: 401")},
		{name: "settle", file: policy("settle: true")},
		{name: "concurrent", file: "policies: {p: {concurrent: 100}}\ndefault: p"},
		{name: "wait", file: policy("wait: 1s")},
		{name: "ban", file: policy("ban: 1h")},
		{name: "timezone", file: policy("align: true, timezone: Europe/Bratislava")},
		{name: "anchored", file: "policies: {p: {rate: 1000000000/month, key: identity, anchored: true}}\ndefault: p"},
		{name: "soft, notifyAt", file: policy("soft: true, notifyAt: 80%")},
		{name: "the admin page", file: policy(""), prepare: func(e *core.Engine) {
			admin.New(e, func(*http.Request) (string, admin.Access) { return "", admin.None })
		}},
		{name: "100,000 overrides", file: policy(""), prepare: func(e *core.Engine) {
			for i := range 50_000 {
				must(e.Block(ctx, core.Override{IP: netip.PrefixFrom(netip.AddrFrom4([4]byte{13, byte(i >> 8), byte(i), 0}), 24+8*(i%2)), For: time.Hour}))
				must(e.Block(ctx, core.Override{Identity: fmt.Sprint("user", i), For: time.Hour}))
			}
		}},
		{name: "a Redis outage", file: policy("") + "store: {type: redis, url: 'unix://" + dir + "/missing'}"},
	}
}

func (f feature) engine() *core.Engine {
	cfg := must(config.Parse("limits.yaml", []byte(f.file)))
	cfg.Logger = slog.New(slog.DiscardHandler)
	engine := must(core.New(cfg))
	if f.prepare != nil {
		f.prepare(engine)
	}
	return engine
}

var seed, newYork = maphash.MakeSeed(), must(time.LoadLocation("America/New_York"))

// anchorOf gives each client its own.
func anchorOf(client string) time.Time {
	return time.Unix(1.7e9+int64(maphash.String(seed, client)%1e8), 0).In(newYork)
}

// through has each interface that users call. Each gives the after-auth middleware alone, which does both stages.
var through = map[string]func(*core.Engine) decider{
	"net/http": func(e *core.Engine) decider {
		return asBrowser(onhttp.HTTPAfterAuth(e, identifyRequest)(nothing))
	},
	"Gin": func(e *core.Engine) decider {
		return asBrowser(onGin(ongin.GinAfterAuth(e, func(c *gin.Context) core.Identity { return identifyRequest(c.Request) })))
	},
	"Echo": func(e *core.Engine) decider {
		return asBrowser(onEcho(onecho.EchoAfterAuth(e, func(c echo.Context) core.Identity { return identifyRequest(c.Request()) })))
	},
	"Take": func(e *core.Engine) decider {
		return func(client string) bool {
			d, err := e.Take(ctx, core.Subject{Identity: core.Identity{ID: client, Anchor: anchorOf(client)}}, "p")
			d.Release(ctx)
			return err == nil && d.Allowed()
		}
	},
}

func identifyRequest(r *http.Request) core.Identity {
	return core.Identity{ID: r.RemoteAddr, Anchor: anchorOf(r.RemoteAddr)}
}

// asBrowser sends requests with the headers and the query that real ones have.
func asBrowser(handler http.Handler) decider {
	w, r := &response{header: http.Header{}}, httptest.NewRequest(http.MethodGet, "/ping?page=2&key=abc&sort=name", http.NoBody)
	for _, name := range []string{"Accept", "Accept-Encoding", "Accept-Language", "Cookie", "Referer", "User-Agent", "X-Api-Key", "X-Forwarded-For"} {
		r.Header.Set(name, "text")
	}
	return func(client string) bool {
		clear(w.header)
		w.status = http.StatusOK
		r.RemoteAddr = client
		r.Header["X-Api-Key"][0] = client
		r.Header["X-Forwarded-For"][0] = "12" + client[len("11"):len(client)-len(":40000")]
		handler.ServeHTTP(w, r)
		return w.status == http.StatusOK
	}
}

// skewed returns traffic in which a few of n clients send most requests, and some send one.
func skewed(n int) []string {
	all, zipf := addresses(n, ":40000"), rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 10, uint64(n-1))
	traffic := make([]string, n)
	for i := range traffic {
		traffic[i] = all[zipf.Uint64()]
	}
	return traffic
}

func featureSections() (sections []section) {
	for _, name := range []string{"net/http", "Gin", "Echo", "Take"} {
		for _, clients := range []int{someClients, 10 * someClients} {
			sections = append(sections, section{fmt.Sprintf("Each feature on %s, %d clients", name, clients), func() {
				dir := must(os.MkdirTemp("", "bench"))
				defer os.RemoveAll(dir) //nolint:errcheck // it is a temporary one
				var all []contender
				for _, f := range features(dir) {
					all = append(all, contender{f.name, func() decider { return through[name](f.engine()) }})
				}
				*turn /= 5
				race{clients: skewed(clients)}.run(all...)
			}})
		}
	}
	return append(sections, section{"The file store", func() {
		dir := must(os.MkdirTemp("", "bench"))
		defer os.RemoveAll(dir) //nolint:errcheck // it is a temporary one
		onFiles := feature{file: policy("") + "store: {type: file, dir: '" + dir + "'}"}
		race{clients: skewed(someClients)}.run(contender{"ratelimit", func() decider { return through["net/http"](onFiles.engine()) }})
	}}, section{"Load and reload", loading})
}

func loading() {
	for _, n := range []int{100, 1000} {
		file := policy("") + "routes:\n"
		for i := range n {
			file += fmt.Sprintf("  GET /route%d/{id}: [p, %d/minute]\n", i, i+1)
		}
		began := time.Now()
		engine := feature{file: file}.engine()
		loaded := time.Now()
		check(engine.Reload(must(config.Parse("limits.yaml", []byte(file)))))
		fmt.Printf("  %4d rules: load %.1f ms, reload %.1f ms\n", n, loaded.Sub(began).Seconds()*1e3, time.Since(loaded).Seconds()*1e3)
	}
}
