package main

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/examples/internal/lag"
)

// upsert is the least that a fixed window in PostgreSQL can be.
const upsert = `
INSERT INTO plain AS old VALUES ($1, 1, now() + '1 hour') ON CONFLICT (key) DO UPDATE
SET used = CASE WHEN old.ends > now() THEN old.used + 1 ELSE 1 END,
    ends = CASE WHEN old.ends > now() THEN old.ends ELSE excluded.ends END
RETURNING used`

const plainTable = "CREATE TABLE IF NOT EXISTS plain (key text PRIMARY KEY, used bigint, ends timestamptz)"

func postgresSections() (sections []section) {
	clients := addresses(someClients, "")
	fixed, bucket := byName(rateText, ""), byName(rateText, "token-bucket")
	add := func(name string, away time.Duration, run func(url string)) {
		sections = append(sections, section{"PostgreSQL" + name, func() {
			url, stop := startPostgres()
			defer stop()
			run(movedAway(url, away))
		}})
	}
	for _, r := range []race{{callers: 1, target: 0.65}, {callers: 16, target: 1.2}, {callers: 256, target: 3}} {
		r.clients = clients
		add(fmt.Sprintf(", %d at a time", r.callers), 0, func(url string) {
			r.run(oursOnPostgres(url, fixed), oneUpsertEach(url, 16))
		})
	}
	add(" 4 ms away, 16 callers at random moments", 4*time.Millisecond, func(url string) {
		medianWaits(clients, 1.4, oursOnPostgres(url, fixed), oneUpsertEach(url, 16))
	})

	// Each contender first meets all the clients, one trip at a time, so these are fewer.
	many, one := clients[:2000], clients[:1]
	onEight := func(name string, p core.Policy, r race) {
		add(" 2 ms from 8 servers, "+name, 2*time.Millisecond, func(url string) {
			r.run(eightOf(oursOnPostgres(url, p)), eightOf(oneUpsertEach(url, 4)))
		})
	}
	onEight("256 callers", fixed, race{clients: many, callers: 256, target: 3})
	onEight("64 callers on one key", fixed, race{clients: one, callers: 64, target: 2})
	onEight("256 callers, token bucket", bucket, race{clients: many, callers: 256})
	onEight("64 callers on one key, token bucket", bucket, race{clients: one, callers: 64})
	return sections
}

// eightOf gives each request to one of eight servers, at random.
func eightOf(c contender) contender {
	return contender{c.name, func() decider {
		var servers [8]decider
		for i := range servers {
			servers[i] = c.start()
		}
		return func(client string) bool { return servers[rand.IntN(len(servers))](client) }
	}}
}

// movedAway returns a URL by which each round trip takes that much longer.
func movedAway(location string, by time.Duration) string {
	if by == 0 {
		return location
	}
	u := must(url.Parse(location))
	u.Host = must(lag.Listen(u.Host, by)).Addr().String()
	return u.String()
}

// startPostgres runs one with the default settings, so each commit waits for the disk.
func startPostgres() (url string, stop func()) {
	cmd := exec.Command("go", "run", "github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest/serve")
	cmd.Stderr = os.Stderr
	input, output := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	must(fmt.Fscanln(output, &url))
	return url, func() {
		check(input.Close())
		check(cmd.Wait())
	}
}

func oursOnPostgres(url string, p core.Policy) contender {
	return contender{"ratelimit", func() decider {
		cfg := core.Config{Store: pgstore.Store{URL: url}, OnStoreFailure: core.FailDeny, Policies: map[string]core.Policy{"p": p}}
		return taking(must(core.New(cfg)), core.Allowed, "p")
	}}
}

func oneUpsertEach(url string, connections int) contender {
	return contender{"one upsert each", func() decider {
		pool := must(pgxpool.New(ctx, fmt.Sprint(url, "&pool_max_conns=", connections)))
		must(pool.Exec(ctx, plainTable))
		return func(client string) bool {
			var used int64
			return pool.QueryRow(ctx, upsert, client).Scan(&used) == nil && used <= limit
		}
	}}
}
