package pgstore

import (
	"context"

	"github.com/ratelimit/ratelimit/core/store"
)

// readOverridesSQL is one statement, so that it sees the log at one moment. It returns a page's
// lines and the one before them, and for an empty log nothing.
const readOverridesSQL = `
WITH log AS (SELECT min(number) AS first, max(number) + 1 AS next FROM ratelimit_overrides),
     page AS (SELECT first, next, CASE WHEN $1::bigint BETWEEN first AND next THEN $1::bigint ELSE first END AS start FROM log)
SELECT first, start, next, number, line
FROM page, LATERAL (SELECT number, line FROM ratelimit_overrides WHERE number >= start - 1 ORDER BY number LIMIT 1000) AS lines
ORDER BY number`

// writeOverridesSQL returns a row if the log has ended at $1, and only then changes it. No line
// expires before an earlier one, so the last tells how long the log has to stay.
const writeOverridesSQL = `
WITH expected AS (
    SELECT true FROM ratelimit_overrides HAVING coalesce(max(number) + 1, 0) = $1::bigint
), appended AS (
    INSERT INTO ratelimit_overrides (number, line, expires)
    SELECT $2::bigint + nth - 1, convert_from(line, pg_client_encoding()),
           greatest(now() + $4::bigint * interval '1 ms', (SELECT expires FROM ratelimit_overrides ORDER BY number DESC LIMIT 1))
    FROM unnest($3::bytea[]) WITH ORDINALITY AS lines (line, nth) WHERE EXISTS (TABLE expected)
), trimmed AS (
    DELETE FROM ratelimit_overrides WHERE number < $5::bigint AND EXISTS (TABLE expected)
)
TABLE expected`

// ReadOverrides implements store.OverrideLog.
func (db *database) ReadOverrides(ctx context.Context, from int64) (page store.OverridePage, err error) {
	tuples, err := db.readAside(ctx, query(readOverridesSQL, number(from)))
	for _, t := range tuples {
		page.First = numberIn(t[0])
		page.From = numberIn(t[1])
		page.End = numberIn(t[2])
		if line := string(t[4]); numberIn(t[3]) < page.From {
			page.Previous = line
		} else {
			page.Lines = append(page.Lines, line)
		}
	}
	return page, err
}

// WriteOverrides implements store.OverrideLog.
func (db *database) WriteOverrides(ctx context.Context, change store.OverrideChange) (written bool, err error) {
	var lines array
	for _, line := range change.Lines {
		lines.addBytes([]byte(line))
	}
	write := query(writeOverridesSQL, number(change.End), number(change.From), lines.literal(), milliseconds(change.KeepFor), number(change.KeepFrom))
	tuples, err := db.writeAside(ctx, db.lock(overridesLock), write)
	return len(tuples) > 0, err
}
