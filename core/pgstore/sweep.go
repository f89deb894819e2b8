package pgstore

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/ratelimit/ratelimit/core/store"
)

const (
	sweepEvery = 5 * time.Second
	sweepSize  = 1000
)

// The sweeps skip the rows that others have locked. So servers share the work, and none waits.
const (
	sweepCountersSQL = `
DELETE FROM ratelimit_counters WHERE key = ANY(ARRAY(
    SELECT key FROM ratelimit_counters WHERE expires < now() ORDER BY expires LIMIT $1 FOR UPDATE SKIP LOCKED))`
	sweepPostsSQL = `
DELETE FROM ratelimit_posts WHERE (board, name) IN (
    SELECT board, name FROM ratelimit_posts WHERE expires < now() FOR UPDATE SKIP LOCKED)`
	// The overrides are one log, which goes as a whole, and only while nobody appends to it.
	sweepOverridesSQL = `
DELETE FROM ratelimit_overrides WHERE (SELECT expires FROM ratelimit_overrides ORDER BY number DESC LIMIT 1) < now()`
)

// sweep deletes what has expired, until the store is closed. A failure costs only room.
func (db *database) sweep() {
	for tick := time.Tick(sweepEvery); ; {
		select {
		case <-db.closing.Done():
			return
		case <-tick:
		}
		for more := true; more; {
			more = db.sweepCounters()
		}
		_ = db.aside(db.closing, func(ctx context.Context, conn *pgx.Conn) error {
			b := db.begin(overridesLock)
			b.Queue(db.sql(sweepOverridesSQL))
			b.Queue(db.sql(sweepPostsSQL))
			return commit(ctx, conn, b)
		})
	}
}

// sweepCounters deletes one batch, and reports whether there may be more.
func (db *database) sweepCounters() (more bool) {
	err := db.aside(db.closing, func(ctx context.Context, conn *pgx.Conn) error {
		b := db.begin()
		b.Queue(db.sql(sweepCountersSQL), sweepSize).Exec(func(done pgconn.CommandTag) error {
			more = done.RowsAffected() == sweepSize
			return nil
		})
		return commit(ctx, conn, b)
	})
	if errors.Is(err, store.ErrSetup) { // requests may not notice, as few of them delete
		db.log.Seldom(slog.LevelError, "", "expired counters cannot be deleted, so their table grows", slog.Any("error", err))
	}
	return err == nil && more
}
