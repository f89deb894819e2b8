package released

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit/core/pgstore"
	"github.com/ratelimit/ratelimit/core/store"
	"github.com/ratelimit/ratelimit/examples/internal/e2e"
)

var recordPostgres = flag.String("record-postgres", "", "write this version's PostgreSQL tables to a new file")

// dumpSQL returns an INSERT for each row. Restored rows last an hour, however old the dump is.
const dumpSQL = `
SELECT format('INSERT INTO %s VALUES (%s, now() + ''1 hour'');', name, fields) FROM (
    SELECT 'ratelimit_counters', format('%L, %L', key, state) FROM ratelimit_counters UNION ALL
    SELECT 'ratelimit_overrides', format('%s, %L', number, line) FROM ratelimit_overrides UNION ALL
    SELECT 'ratelimit_posts', format('%L, %L, %L', board, name, body) FROM ratelimit_posts
) AS everything (name, fields) ORDER BY 1`

func emptyPostgres(t *testing.T) (pgstore.Store, *pgx.Conn) {
	url := e2e.Postgres(t)
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close(context.Background())) })
	return pgstore.Store{URL: url, Timeout: 20 * time.Second}, conn
}

func openBoard(t *testing.T, s store.Store) store.Board {
	counters, err := s.Open(store.Env{Now: written.UnixMicro, Logger: slog.Default()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, counters.Close()) })
	board, ok := counters.(store.Board)
	require.True(t, ok)
	return board
}

func TestTablesOfFormat1Open(t *testing.T) {
	dump, err := os.ReadFile("testdata/postgres1.sql")
	require.NoError(t, err)
	s, conn := emptyPostgres(t)
	_, err = conn.Exec(t.Context(), string(dump))
	require.NoError(t, err)

	assertCountersOpen(t, s)
	assertAdditionsOpen(t, s)
	posts, err := openBoard(t, s).ReadBoard(t.Context(), "board")
	require.NoError(t, err)
	assert.Equal(t, []string{"a post"}, posts)
}

func TestRecordPostgres(t *testing.T) {
	if *recordPostgres == "" {
		t.Skip("-record-postgres names the file to write")
	}
	s, conn := emptyPostgres(t)
	leaveCounters(t, s)
	leaveAdditions(t, s)
	require.NoError(t, openBoard(t, s).Post(t.Context(), "board", "server", "a post", time.Hour))

	rows, _ := conn.Query(t.Context(), dumpSQL) // the rows have its error too
	inserts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	dump := s.Schema() + "\n" + strings.Join(inserts, "\n") + "\n"
	require.NoError(t, os.WriteFile(*recordPostgres, []byte(dump), 0o600))
}
