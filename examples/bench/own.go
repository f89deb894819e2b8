package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/memstore"
	onhttp "github.com/ratelimit/ratelimit/nethttp"
)

// ownSections have no target against a peer: they compare our own settings.
func ownSections() []section {
	requests := race{clients: addresses(someClients, ":40000")}
	return []section{
		{"Each algorithm", func() {
			var all []contender
			for _, a := range algorithm.Builtin() {
				all = append(all, contender{a.Name, inMemory(byName("10000/hour", a.Name))})
			}
			race{clients: addresses(someClients, "")}.run(all...)
		}},
		{"Route rules", func() {
			requests.run(serving("10 rules", func() http.Handler { return withRules(10) }), serving("1,000 rules", func() http.Handler { return withRules(1000) }))
		}},
		{"Latency over TCP, 8 at a time", latency},
		{"Ten million clients", longestPause},
	}
}

func withRules(n int) http.Handler {
	cfg := core.Config{Default: core.Use(rateText), Routes: map[string]core.List{}}
	for i := range n {
		rule := fmt.Sprintf("GET /route%d/{id}", i)
		if i == 0 {
			rule = "GET /ping"
		}
		cfg.Routes[rule] = core.Use(rateText)
	}
	return onhttp.HTTP(must(core.New(cfg)))(nothing)
}

func latency() {
	names := []string{"no limiter", "ratelimit", "httprate"}
	var servers []*httptest.Server
	for _, handler := range []http.Handler{nothing, withRules(0), behindHTTPRate()} {
		servers = append(servers, httptest.NewServer(handler))
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	p50, p99 := make([][]float64, len(servers)), make([][]float64, len(servers))
	for range *rounds {
		for i, server := range servers {
			times := make([]time.Duration, 8000)
			var callers sync.WaitGroup
			for share := range slices.Chunk(times, len(times)/8) {
				callers.Go(func() {
					for n := range share {
						began := time.Now()
						res := must(client.Get(server.URL))
						must(io.Copy(io.Discard, res.Body))
						check(res.Body.Close())
						share[n] = time.Since(began)
					}
				})
			}
			callers.Wait()
			slices.Sort(times)
			p50[i], p99[i] = append(p50[i], float64(times[len(times)/2])), append(p99[i], float64(times[len(times)*99/100]))
		}
	}
	for i, server := range servers {
		fmt.Printf("  %-22s median %4.0f µs, p99 %4.0f µs\n", names[i], median(p50[i])/1e3, median(p99[i])/1e3)
		server.Close()
	}
}

// longestPause times each decision while the store grows to ten million counters,
// and while as many again replace them once they have expired.
func longestPause() {
	const clients = 10_000_000
	clock := &shiftedClock{}
	engine := must(core.New(core.Config{Policies: map[string]core.Policy{"p": {Rate: "10/hour"}}, Store: memstore.Store{MaxKeys: clients}, Clock: clock}))
	before := heap()
	for round, name := range []string{"growing", "sweeping"} {
		var longest time.Duration
		for i := range clients {
			began := time.Now()
			must(engine.Take(ctx, core.Subject{IP: netip.AddrFrom4([4]byte{byte(11 + round), byte(i >> 16), byte(i >> 8), byte(i)})}, "p"))
			longest = max(longest, time.Since(began))
		}
		stats, _ := engine.Stats()
		fmt.Printf("  %-22s longest decision %.1f ms (target 10 ms: %s), %d counters in %.0f MiB\n",
			name, longest.Seconds()*1e3, verdict(longest <= 10*time.Millisecond), stats.Keys, (heap()-before)/(1<<20))
		clock.shift += 2 * time.Hour
	}
	check(engine.Close())
}

type shiftedClock struct {
	clockwork.Clock
	shift time.Duration
}

func (c *shiftedClock) Now() time.Time { return time.Now().Add(c.shift) }
