package main

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/pgstore"
)

// upsert is the least that a fixed window in PostgreSQL can be.
const upsert = `
INSERT INTO plain AS old VALUES ($1, 1, now() + '1 hour') ON CONFLICT (key) DO UPDATE
SET used = CASE WHEN old.ends > now() THEN old.used + 1 ELSE 1 END,
    ends = CASE WHEN old.ends > now() THEN old.ends ELSE excluded.ends END
RETURNING used`

func postgresSections() (sections []section) {
	for _, r := range []race{{callers: 1, target: 0.5}, {callers: 16, target: 1.5}, {callers: 256, target: 3.5}} {
		r.clients = addresses(someClients, "")
		sections = append(sections, section{fmt.Sprintf("PostgreSQL, %d at a time", r.callers), func() {
			url, stop := startPostgres()
			defer stop()
			r.run(oursOnPostgres(url), oneUpsertEach(url))
		}})
	}
	return sections
}

// startPostgres runs one with the default settings, so each commit waits for the disk.
func startPostgres() (url string, stop func()) {
	cmd := exec.Command("go", "run", "github.com/ratelimit/ratelimit/core/internal/testsupport/pgtest/serve")
	cmd.Stderr = os.Stderr
	input, output := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	must(fmt.Fscanln(output, &url))
	return url, func() {
		check(input.Close())
		check(cmd.Wait())
	}
}

func oursOnPostgres(url string) contender {
	return contender{"ratelimit", func() decider {
		cfg := core.Config{Store: pgstore.Store{URL: url}, OnStoreFailure: core.FailDeny, Policies: map[string]core.Policy{"p": byName(rateText, "")}}
		return taking(must(core.New(cfg)), core.Allowed, "p")
	}}
}

func oneUpsertEach(url string) contender {
	return contender{"one upsert each", func() decider {
		pool := must(pgxpool.New(ctx, url+"&pool_max_conns=16"))
		must(pool.Exec(ctx, "CREATE TABLE plain (key text PRIMARY KEY, used bigint, ends timestamptz)"))
		return func(client string) bool {
			var used int64
			return pool.QueryRow(ctx, upsert, client).Scan(&used) == nil && used <= limit
		}
	}}
}
