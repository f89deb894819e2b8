package pgstore

import (
	"errors"
	"log/slog"
	"time"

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
    SELECT key FROM ratelimit_counters WHERE expires < now() ORDER BY expires LIMIT $1::int FOR UPDATE SKIP LOCKED))
RETURNING true`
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
		_, _ = db.writeAside(db.closing, db.lock(overridesLock), query(sweepOverridesSQL), query(sweepPostsSQL))
	}
}

// sweepCounters deletes one batch, and reports whether there may be more.
func (db *database) sweepCounters() (more bool) {
	deleted, err := db.writeAside(db.closing, query(sweepCountersSQL, number(sweepSize)))
	if errors.Is(err, store.ErrSetup) { // requests may not notice, as few of them delete
		db.log.Seldom(slog.LevelError, "", "expired counters cannot be deleted, so their table grows", slog.Any("error", err))
	}
	return len(deleted) == sweepSize
}
