package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log"
	random "math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislimiter"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

func (s *redisServer) ours(p core.Policy, want core.Outcome, names ...string) contender {
	return contender{cmp.Or(p.Algorithm, "ratelimit"), func() decider {
		check(s.client().Close())
		shared := redisstore.Store{URL: "redis://" + s.addr}
		if s.cluster {
			shared.Mode = redisstore.Cluster
		}
		cfg := core.Config{Store: shared, OnStoreFailure: core.FailDeny, Policies: map[string]core.Policy{}}
		for _, name := range names {
			cfg.Policies[name] = p
		}
		return taking(must(core.New(cfg)), want, names...)
	}}
}

func (s *redisServer) rueidis() contender {
	return contender{"rueidislimiter", func() decider {
		check(s.client().Close())
		l := must(rueidislimiter.NewRateLimiter(rueidislimiter.RateLimiterOption{ClientOption: rueidis.ClientOption{InitAddress: []string{s.addr}}, Limit: limit, Window: time.Hour}))
		return func(client string) bool {
			answer, err := l.Allow(ctx, client)
			return err == nil && answer.Allowed
		}
	}}
}

// ulule asks a stack of limiters in turn, as stacked middlewares do.
func (s *redisServer) ulule(limit int64, reached bool, stacked int) contender {
	return contender{"ulule", func() decider {
		client, stack := s.client(), make([]decider, stacked)
		for i := range stack {
			stack[i] = askingUlule(ulule(must(ululeredis.NewStoreWithOptions(client, limiter.StoreOptions{Prefix: rand.Text()[:7]})), limit), reached)
		}
		return func(client string) bool {
			for _, decide := range stack {
				if !decide(client) {
					return false
				}
			}
			return true
		}
	}}
}

func (s *redisServer) sections() (sections []section) {
	clients := addresses(someClients, "")
	others := []contender{
		{"redis_rate", func() decider {
			l := redis_rate.NewLimiter(s.client())
			return func(client string) bool {
				answer, err := l.Allow(ctx, client, redis_rate.Limit{Rate: 1, Period: time.Second, Burst: 1_000_000})
				return err == nil && answer.Allowed > 0
			}
		}},
		{"throttled", func() decider {
			return askingThrottled(throttledOn(must(throttledredis.NewCtx(s.client(), "throttled:"))))
		}},
	}
	plain := s.ours(byName(rateText, ""), core.Allowed, "p")
	for _, r := range []race{{callers: 1, target: 0.85}, {callers: 16, target: 1.3}, {callers: 256, target: 2.2}} {
		r.clients = clients
		sections = append(sections, section{fmt.Sprintf("Redis, %d at a time", r.callers), func() {
			r.run(append([]contender{plain, s.rueidis(), s.ulule(limit, false, 1)}, others...)...)
		}})
	}
	for _, r := range []race{{callers: 16, target: 0.9}, {callers: 256, target: 1}} {
		r.clients = clients
		sections = append(sections, section{fmt.Sprintf("A Cluster of three, %d at a time", r.callers), func() {
			nodes := s.startCluster()
			r.run(plain, s.rueidis())
			scriptTime(nodes, plain, r)
		}})
	}
	sections = append(sections, s.serviceSections()...)
	return append(sections,
		section{"Redis 4 ms away, 16 callers at random moments", func() {
			s.moveAway(4 * time.Millisecond)
			medianWaits(clients, 1.1, plain, s.ulule(limit, false, 1))
		}},
		section{"Redis 4 ms away, 20 busy clients, prefetch", func() {
			s.moveAway(4 * time.Millisecond)
			busy := byName("1000000000000/hour", "")
			busy.Prefetch = true
			race{clients: clients[:20], callers: 20, target: 100}.run(s.ours(busy, core.Allowed, "p"), s.rueidis())
		}},
		section{"Redis, three policies, 256 at a time", func() {
			race{clients: clients, callers: 256, target: 5}.run(s.ours(byName(rateText, ""), core.Allowed, "a", "b", "c"), s.ulule(limit, false, 3))
		}},
		section{"Redis, one blocked client, 64 at a time", func() {
			race{clients: clients[:1], callers: 64, target: 30}.run(s.ours(byName("1/hour", ""), core.Rejected, "p"), s.ulule(1, true, 1))
		}},
		section{"Redis, each algorithm, 256 at a time", func() {
			var all []contender
			for _, a := range algorithm.Builtin() {
				all = append(all, s.ours(byName("10000/hour", a.Name), core.Allowed, "p"))
			}
			race{clients: clients, callers: 256}.run(all...)
		}},
		section{"Redis, memory per counter", s.bytesPerCounter},
	)
}

func (s *redisServer) bytesPerCounter() {
	used := func() int {
		return must(strconv.Atoi(must(s.client().InfoMap(ctx, "memory").Result())["Memory"]["used_memory"]))
	}
	clients, before := addresses(10*someClients, ""), used()
	decide := s.ours(byName(rateText, ""), core.Allowed, "p").start()
	for _, client := range clients {
		decide(client)
	}
	fmt.Printf("  %-22s %9d B\n", "ratelimit", (used()-before)/len(clients))
}

// scriptTime prints how many decisions a second one primary's core could make.
func scriptTime(nodes []*redis.Client, c contender, r race) {
	busy := func() (seconds float64) {
		for _, node := range nodes {
			for _, part := range []string{"used_cpu_sys", "used_cpu_user"} {
				seconds += must(strconv.ParseFloat(node.InfoMap(ctx, "cpu").Item("CPU", part), 64))
			}
		}
		return seconds
	}
	decide, decisions := c.start(), 0.0
	before := busy()
	for range *rounds {
		took, _ := r.turn(c.name, decide)
		decisions += float64(*turn) / took
	}
	fmt.Printf("  %.0f decisions for each second of a primary's CPU\n", decisions/(busy()-before))
}

// medianWaits has callers that pause for up to two round trips between requests.
func medianWaits(clients []string, target float64, contenders ...contender) {
	deciders := []decider{contenders[0].start(), contenders[1].start()}
	var ratios []float64
	var waits [2][]float64
	for round := range *rounds {
		for i, decide := range deciders {
			times := make([]float64, 16*20)
			var callers sync.WaitGroup
			for share := range slices.Chunk(times, 20) {
				callers.Go(func() {
					for n := range share {
						time.Sleep(random.N(8 * time.Millisecond))
						began := time.Now()
						if !decide(clients[random.IntN(len(clients))]) {
							log.Panicf("%s gave an unexpected answer", contenders[i].name)
						}
						share[n] = time.Since(began).Seconds() * 1e3
					}
				})
			}
			callers.Wait()
			waits[i] = append(waits[i], median(times))
		}
		ratios = append(ratios, waits[0][round]/waits[1][round])
	}
	for i, c := range contenders {
		fmt.Printf("  %-22s median wait %.2f ms\n", c.name, median(waits[i]))
	}
	fmt.Printf("  target at most %.2f times as long: %s with %.2f\n", target, verdict(median(ratios) <= target), median(ratios))
}
