package main

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/ulule/limiter/v3"
	ululehttp "github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/redisstore"
	onhttp "github.com/ratelimit/ratelimit/nethttp"
)

// loginFile is the manual's recipe, with limits that nobody reaches.
const loginFile = `
policies:
  perIp: 1000000000/minute
  failuresPerNetwork: {rate: 1000000/15 minutes, key: network, countStatus: [401, 403], ban: [15m, 1h, 1d], hidden: true}
  failuresPerAccount: {rate: 1000000/15 minutes, key: identity, settle: true, hidden: true}
default: perIp
routes:
  POST /login: [default, failuresPerNetwork]
`

// serviceSections are whole requests on Redis, under the manual's policy files.
func (s *redisServer) serviceSections() (sections []section) {
	for _, callers := range []int{16, 256} {
		r := race{clients: addresses(someClients, ":40000"), callers: callers}
		sections = append(sections,
			section{fmt.Sprintf("The README's file on Redis, %d at a time", callers), func() {
				r.run(posting("ratelimit", "/orders", twoStagesOnHTTP(s.onRedis(readmeFile()))), posting("ulule, stacked", "/orders", s.behindUlule(2)))
			}},
			section{fmt.Sprintf("Logins on Redis, %d at a time", callers), func() {
				cfg := s.onRedis(must(config.Parse("limits.yaml", []byte(loginFile))))
				r.run(posting("ratelimit", "/login", correctLogins(cfg)), posting("ulule, stacked", "/login", s.behindUlule(3)))
			}},
		)
	}
	return sections
}

func (s *redisServer) onRedis(cfg core.Config) core.Config {
	check(s.client().Close())
	cfg.Store = redisstore.Store{URL: "redis://" + s.addr}
	cfg.OnStoreFailure = core.FailDeny
	cfg.Logger = slog.New(slog.DiscardHandler) // Redis stops before the last open charges are closed
	return cfg
}

// correctLogins is the most work that the recipe can be, as two of its three charges come back.
func correctLogins(cfg core.Config) http.Handler {
	engine := must(core.New(cfg))
	return onhttp.HTTP(engine)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account := core.Subject{Identity: core.Identity{ID: r.RemoteAddr}}
		d := must(engine.Take(r.Context(), account, "failuresPerAccount"))
		if !d.Allowed() {
			onhttp.Reject(w, r, d)
			return
		}
		check(d.Cancel(r.Context()))
		check(engine.Reset(r.Context(), account, "failuresPerAccount"))
	}))
}

// behindUlule has as many counters as our file, but no refunds and no bans.
func (s *redisServer) behindUlule(stacked int) http.Handler {
	client := s.client()
	var handler http.Handler = nothing
	for range stacked {
		shared := must(ululeredis.NewStoreWithOptions(client, limiter.StoreOptions{Prefix: rand.Text()[:7]}))
		handler = ululehttp.NewMiddleware(ulule(shared, limit)).Handler(handler)
	}
	return handler
}

// posting is serving for several callers, which cannot share a request.
func posting(name, path string, handler http.Handler) contender {
	template := httptest.NewRequest(http.MethodPost, path, http.NoBody)
	return contender{name, func() decider {
		return func(client string) bool {
			w := &response{header: http.Header{}, status: http.StatusOK}
			r := *template
			r.RemoteAddr = client
			handler.ServeHTTP(w, &r)
			return w.status == http.StatusOK
		}
	}}
}
