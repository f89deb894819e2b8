package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	"github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/redisstore"
)

// redisServer is a Redis on loopback, started when a section first needs it.
type redisServer struct {
	addr string
	cmd  *exec.Cmd
}

func (s *redisServer) client() *redis.Client {
	if s.cmd == nil {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		check(listener.Close())
		s.addr = listener.Addr().String()
		_, port, _ := net.SplitHostPort(s.addr)
		s.cmd = exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
		check(s.cmd.Start())
		time.Sleep(200 * time.Millisecond)
	}
	client := redis.NewClient(&redis.Options{Addr: s.addr})
	check(client.Ping(ctx).Err())
	return client
}

func (s *redisServer) stop() {
	if s.cmd != nil {
		check(s.cmd.Process.Kill())
	}
}

func (s *redisServer) ours(p core.Policy, want core.Outcome, names ...string) contender {
	return contender{cmp.Or(p.Algorithm, "ratelimit"), func() decider {
		check(s.client().Close())
		cfg := core.Config{Store: redisstore.Store{URL: "redis://" + s.addr}, Policies: map[string]core.Policy{}}
		for _, name := range names {
			cfg.Policies[name] = p
		}
		return taking(must(core.New(cfg)), want, names...)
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
	for _, r := range []race{{callers: 1, target: 0.85}, {callers: 64, target: 2}, {callers: 256, target: 3}} {
		r.clients, r.against = clients, "ulule"
		sections = append(sections, section{fmt.Sprintf("Redis, %d at a time", r.callers), func() {
			r.run(append([]contender{s.ours(byName(rateText, ""), core.Allowed, "p"), s.ulule(limit, false, 1)}, others...)...)
		}})
	}
	return append(sections,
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
