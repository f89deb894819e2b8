package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/go-chi/httprate"
	vargo "github.com/sethvargo/go-limiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledmemory "github.com/throttled/throttled/v2/store/memstore"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/ratelimit/ratelimit/core"
)

var ctx = context.Background()

func sethvargo() vargo.Store {
	return must(memorystore.New(&memorystore.Config{Tokens: limit, Interval: time.Hour}))
}

func ulule(s limiter.Store, limit int64) *limiter.Limiter {
	return limiter.New(s, limiter.Rate{Limit: limit, Period: time.Hour})
}

func throttledOn(s throttled.GCRAStoreCtx) *throttled.GCRARateLimiterCtx {
	return must(throttled.NewGCRARateLimiterCtx(s, throttled.RateQuota{MaxRate: throttled.PerSec(1), MaxBurst: limit}))
}

func throttledInMemory() *throttled.GCRARateLimiterCtx {
	return throttledOn(must(throttledmemory.NewCtx(0)))
}

// byName is a policy that takes the same string keys as the peers do.
func byName(rate, algorithm string) core.Policy {
	return core.Policy{Rate: rate, Algorithm: algorithm, Key: []string{"identity"}}
}

func taking(engine *core.Engine, want core.Outcome, policies ...string) decider {
	return func(client string) bool {
		d, err := engine.Take(ctx, core.Subject{Identity: core.Identity{ID: client}}, policies...)
		return err == nil && d.Outcome == want
	}
}

func inMemory(p core.Policy) func() decider {
	return func() decider {
		return taking(must(core.New(core.Config{Policies: map[string]core.Policy{"p": p}})), core.Allowed, "p")
	}
}

func askingUlule(l *limiter.Limiter, reached bool) decider {
	return func(client string) bool {
		answer, err := l.Get(ctx, client)
		return err == nil && answer.Reached == reached
	}
}

func askingThrottled(l *throttled.GCRARateLimiterCtx) decider {
	return func(client string) bool {
		limited, _, err := l.RateLimitCtx(ctx, client, 1)
		return err == nil && !limited
	}
}

var deciders = []contender{
	{"ratelimit", inMemory(byName(rateText, ""))},
	{"throttled", func() decider { return askingThrottled(throttledInMemory()) }},
	{"sethvargo", func() decider {
		s := sethvargo()
		return func(client string) bool {
			_, _, _, ok, err := s.Take(ctx, client)
			return err == nil && ok
		}
	}},
	{"ulule", func() decider { return askingUlule(ulule(memory.NewStore(), limit), false) }},
}

func memorySections() []section {
	return []section{
		{"One decision, one core", func() {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
			race{clients: addresses(someClients, ""), target: 1}.run(deciders...)
		}},
		{"One decision, two cores", func() { race{clients: addresses(someClients, ""), callers: 2, target: 1}.run(deciders...) }},
		{"One decision, a million clients", func() { race{clients: addresses(manyClients, ""), target: 1.5}.run(deciders...) }},
		{"Memory per client, at a million", bytesPerClient},
	}
}

func bytesPerClient() {
	clients := addresses(manyClients, "")
	counter := contender{"httprate", func() decider {
		c, window := httprate.NewLocalLimitCounter(time.Hour), time.Now().Truncate(time.Hour)
		return func(client string) bool { return c.Increment(client, window) == nil }
	}}
	for i, c := range append(deciders, counter) {
		before, decide := heap(), c.start()
		for _, client := range clients {
			decide(strings.Clone(client)) // as in a server, a key that is kept costs its bytes
		}
		bytes := (heap() - before) / manyClients
		fmt.Printf("  %-22s %9.1f B\n", c.name, bytes)
		if i == 0 {
			defer fmt.Printf("  target 64 B: %s\n", verdict(bytes <= 64))
		}
		runtime.KeepAlive(decide)
	}
	runtime.KeepAlive(clients)
}

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
