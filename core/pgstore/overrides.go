package pgstore

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/ratelimit/ratelimit/core/store"
)

// readOverridesSQL is one statement, so that it sees the log at one moment. For an empty log it
// returns no row.
const readOverridesSQL = `
WITH log AS (SELECT min(number) AS first, max(number) + 1 AS next FROM ratelimit_overrides),
     page AS (SELECT first, next, CASE WHEN $1::bigint BETWEEN first AND next THEN $1::bigint ELSE first END AS start FROM log)
SELECT first, start, next,
       coalesce((SELECT line FROM ratelimit_overrides WHERE number = start - 1), ''),
       ARRAY(SELECT line FROM ratelimit_overrides WHERE number >= start ORDER BY number LIMIT 1000)
FROM page WHERE first IS NOT NULL`

const (
	endOfOverridesSQL = `SELECT coalesce(max(number) + 1, 0) FROM ratelimit_overrides`
	// No line expires before an earlier one, so the last tells how long the log has to stay.
	appendOverridesSQL = `
INSERT INTO ratelimit_overrides (number, line, expires)
SELECT $1::bigint + nth - 1, line,
       greatest(now() + $3::interval, (SELECT expires FROM ratelimit_overrides ORDER BY number DESC LIMIT 1))
FROM unnest($2::text[]) WITH ORDINALITY AS lines (line, nth)`
	trimOverridesSQL = `DELETE FROM ratelimit_overrides WHERE number < $1::bigint`
)

// ReadOverrides implements store.OverrideLog.
func (db *database) ReadOverrides(ctx context.Context, from int64) (page store.OverridePage, err error) {
	err = db.aside(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		row := conn.QueryRow(ctx, db.sql(readOverridesSQL), from)
		err := row.Scan(&page.First, &page.From, &page.End, &page.Previous, &page.Lines)
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		return err
	})
	return page, err
}

// WriteOverrides implements store.OverrideLog.
func (db *database) WriteOverrides(ctx context.Context, change store.OverrideChange) (written bool, err error) {
	err = db.aside(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var end int64
		first := db.begin(overridesLock)
		first.Queue(db.sql(endOfOverridesSQL)).QueryRow(func(r pgx.Row) error { return r.Scan(&end) })
		if err := conn.SendBatch(ctx, first).Close(); err != nil {
			return err
		}
		var last pgx.Batch
		written = end == change.End
		if written {
			last.Queue(db.sql(appendOverridesSQL), change.From, change.Lines, change.KeepFor)
			last.Queue(db.sql(trimOverridesSQL), change.KeepFrom)
		}
		return commit(ctx, conn, &last)
	})
	return written && err == nil, err
}
