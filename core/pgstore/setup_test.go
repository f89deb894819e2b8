package pgstore_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/config"
	"github.com/ratelimit/ratelimit/core/internal/testsupport/redistest"
	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/pgstore/internal/pgtest"
	"github.com/ratelimit/ratelimit/core/store"
)

func TestTenServersCreateTheTablesAtOnce(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for round := range 3 {
		shared := on(server)
		shared.Prefix = fmt.Sprint("round", round)
		var servers []service
		for range 10 {
			servers = append(servers, start(t, shared, strict("7/hour")))
		}
		assert.Equal(t, map[core.Outcome]int{core.Allowed: 7, core.Rejected: 3}, parallel(10, func(i int) core.Decision { return servers[i].take("ann") }))
		for _, s := range servers {
			assert.Empty(t, s.log.String())
			require.NoError(t, s.Close())
		}
	}
}

func TestSetupErrorsNameTheFix(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	db, bouncer := connect(t, server), pgtest.URLAt(pgtest.StartBouncer(t, server))
	db.do("CREATE USER app PASSWORD '" + pgtest.Password + "'; REVOKE CREATE ON SCHEMA public FROM public; CREATE TABLE taken_counters (id int)")
	changed := func(url, old, text string) pgstore.Store {
		return pgstore.Store{URL: strings.Replace(url, old, text, 1), Timeout: patient}
	}
	app := pgstore.Store{URL: asApp(server.URL()), Timeout: patient}
	fails := func(s pgstore.Store, fix string) {
		t.Helper()
		err := start(t, s, strict("2/hour")).Ping(t.Context())
		assert.ErrorIs(t, err, store.ErrSetup)
		assert.ErrorContains(t, err, fix)
		assert.NotContains(t, fmt.Sprint(err), pgtest.Password)
	}
	for _, url := range []string{server.URL(), bouncer} {
		fails(changed(url, pgtest.Password, pgtest.Password+"x"), "correct them in the URL")
		fails(changed(url, "/postgres?", "/missing?"), "the database does not exist; create it")
	}
	fails(changed(server.URL(), "=disable", "=require"), "change the URL's sslmode")
	fails(changed(server.URL(), "?", "?schema=public&"), "ALTER ROLE")
	fails(changed(bouncer, "?", "?search_path=public&"), "ALTER ROLE")
	fails(app, "let it create tables")
	fails(changed(server.URL(), "?", "?search_path=missing&"), "search_path")
	fails(pgstore.Store{URL: server.URL(), Prefix: "taken", Timeout: patient}, "choose another prefix")

	db.do(app.Schema())
	fails(app, "GRANT SELECT, INSERT, UPDATE, DELETE ON ratelimit_counters, ratelimit_overrides, ratelimit_posts")
	fails(changed(server.URL(), "?", "?default_transaction_read_only=on&"), "name the primary")

	db.do("GRANT SELECT, INSERT, UPDATE ON ratelimit_counters, ratelimit_overrides, ratelimit_posts TO app")
	cannotDelete := start(t, app, strict("2/hour"))
	cannotDelete.take("bob")
	redistest.Await(t, "the sweep's error", func() bool { return cannotDelete.log.Count("their table grows") > 0 })

	db.do("GRANT DELETE ON ratelimit_counters, ratelimit_overrides, ratelimit_posts TO app")
	s := start(t, app, strict("2/hour"))
	assert.NoError(t, s.Ping(t.Context()), "it needs no right to change the schema")
	assert.True(t, s.take("ann").Allowed())
}

func TestTablesLaterInTheSearchPath(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	db := connect(t, server)
	app := pgstore.Store{URL: asApp(server.URL()), Timeout: patient}
	db.do("CREATE USER app PASSWORD '" + pgtest.Password + "'; ALTER ROLE app SET search_path = public, limits")
	db.do("REVOKE CREATE ON SCHEMA public FROM public; CREATE SCHEMA limits; SET search_path = limits")
	db.do(app.Schema())
	db.do("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA limits TO app")
	assert.ErrorContains(t, start(t, app, strict("2/hour")).Ping(t.Context()), "GRANT USAGE")

	db.do("GRANT USAGE ON SCHEMA limits TO app")
	assert.True(t, start(t, app, strict("2/hour")).take("ann").Allowed())
	assert.Equal(t, 1, value[int](db, "SELECT count(*) FROM limits.ratelimit_counters"))
}

func TestLostTablesAreAnError(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := start(t, on(server), strict("2/hour"))
	require.True(t, s.take("ann").Allowed())
	require.Empty(t, s.log.String(), "the first tables are made in silence")

	connect(t, server).do("DROP TABLE ratelimit_counters")
	assert.True(t, s.take("ann").Allowed())
	assert.Equal(t, 1, s.log.Count("to restore a backup, stop every server"))
	assert.Contains(t, s.log.String(), "ERROR")
}

func TestAnAbsentStandbyHoldsUpNoCommit(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t, "synchronous_commit = off", "synchronous_standby_names = 'absent'")
	s := start(t, pgstore.Store{URL: server.URL()}, strict("1/hour"))
	redistest.Await(t, "the tables", func() bool { return s.Ping(t.Context()) == nil })
	assert.Equal(t, []core.Outcome{core.Allowed, core.Rejected}, []core.Outcome{s.take("ann").Outcome, s.take("ann").Outcome})
}

func TestAPolicyFile(t *testing.T) {
	parse := func(fields string, opts ...config.Option) (core.Config, error) {
		return config.Parse("limits.yaml", []byte("store: {"+fields+"}\ndefault: 5/minute"), opts...)
	}
	option := config.WithStore("postgres", pgstore.FromSettings)
	cfg, err := parse("type: Postgres, URL: 'postgres://app@localhost/app', prefix: api, timeout: 2s", option)
	require.NoError(t, err)
	assert.Equal(t, pgstore.Store{URL: "postgres://app@localhost/app", Prefix: "api", Timeout: 2 * time.Second}, cfg.Store)

	_, err = parse("type: postgres, url: 'postgres://localhost'")
	assert.ErrorContains(t, err, `config.WithStore("postgres", pgstore.FromSettings)`)
	_, err = parse("type: postgresql")
	assert.ErrorContains(t, err, `did you mean "postgres"?`)
	_, err = parse("type: postgres, url: '${NOT_SET}'", option, config.Offline())
	assert.NoError(t, err)

	for fields, want := range map[string]string{
		"prefix: api":                                              "the URL is missing",
		"url: 'postgres://a:se#cret@host:x/db'":                    "percent-encoded",
		"url: 'postgres://a:se@cret@host/db'":                      "percent-encoded",
		"url: 'postgres://a:12/secret@host/db'":                    "percent-encoded",
		"url: '\"postgres://a:secret@host/db?sslmode=require\"'":   "remove the quotes",
		"url: \"'host=db password=secret'\"":                       "remove the quotes",
		"url: 'postgresql+asyncpg://a:secret@host/db?ssl=require'": "must start with postgres://",
		"url: 'jdbc:postgresql://host/db?password=secret'":         "must start with postgres://",
		"url: 'DATABASE_URL=postgres://a:secret@host/db'":          "must start with postgres://",
		"url: 'database_url = postgres://a:secret@host/db'":        "must start with postgres://",
		"url: 'a:secret@host/db?sslmode=require'":                  "must start with postgres://",
		"url: '${NOT_SET}', timout: 1s":                            `did you mean "timeout"?`,
		"url: '${NOT_SET}', timeout: 2h":                           "out of range",
		"url: '${NOT_SET}', prefix: 'a; drop'":                     "cannot start a table's name",
	} {
		_, err = parse("type: postgres, "+fields, option, config.Offline())
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "cret")
	}
}
