package pgstore

import (
	"slices"
	"strings"
	"time"
)

// This file has the start of every transaction, and its locks.

// The advisory locks. Their numbers are part of the stored format, as servers of two releases
// have to agree on them.
const (
	schemaLock    int32 = -1
	overridesLock int32 = -2
	// stripes is the number of locks, from 0 on, that all who write counters share. A row's own lock
	// would miss a row that does not exist yet. They are few, as PostgreSQL's table of locks has room
	// for 6,400 by default, and the application needs it too. The turns come after them (turns.go).
	stripes = 2048
)

// The statements of one message are one transaction. These two make it last for a second message.
const (
	beginSQL  = "BEGIN"
	commitSQL = "COMMIT"
)

// isolationSQL lets later statements see all that a lock's earlier holders have committed, which at
// a stricter level they would not.
const (
	isolationSQL        = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
	sessionIsolationSQL = "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED"
)

// settingsSQL sets what the store must not leave to the database's defaults, for the transaction
// if $2 is true, and otherwise for the session:
//
//   - A commit waits for the disk. It waits for a standby, which may be absent, only if the database says so.
//   - A wait for a lock ends after $1 milliseconds.
//   - A statement is planned once, is not compiled, and uses the index even if the table was small at that time.
//     It builds no bitmap, which for a few rows costs more than it saves.
const settingsSQL = `
SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), local),
       set_config('lock_timeout', $1::text, local),
       CASE WHEN current_setting('server_version_num')::int >= 120000 THEN set_config('plan_cache_mode', 'force_generic_plan', local) || set_config('jit', 'off', local) END,
       set_config('enable_seqscan', 'off', local),
       set_config('enable_bitmapscan', 'off', local)
FROM (SELECT $2::boolean AS local) AS scope`

const (
	forTheTransaction literal = "true"
	forTheSession     literal = "false"
)

// settings has a wait for a lock end before the client stops waiting, who so learns that nothing has changed.
func settings(timeout time.Duration, scope literal) statement {
	return query(settingsSQL, milliseconds(timeout*3/4), scope)
}

// The table's lock is one that the next statements would take anyway. Taken first, it tells a
// table that nobody can use from a counter that many want, and is waited for with no other lock held.
const (
	lockTableSQL = "LOCK TABLE ratelimit_counters IN "
	toRead       = lockTableSQL + "ACCESS SHARE MODE"
	toWrite      = lockTableSQL + "ROW EXCLUSIVE MODE"
)

// lockSQL takes advisory locks in the order given. As lock_timeout goes by each lock alone, it
// is lowered to what is left of $3 milliseconds since the message came.
const lockSQL = `
SELECT set_config('lock_timeout', greatest($3::int - 1000 * date_part('epoch', clock_timestamp() - statement_timestamp()), 1)::int::text, true),
       pg_advisory_xact_lock($1::int, number)
FROM unnest($2::int[]) AS number WHERE NOT pg_try_advisory_xact_lock($1::int, number)`

var lockSharedSQL = strings.ReplaceAll(lockSQL, "xact_lock", "xact_lock_shared")

// clockSQL is the time in microseconds. now() would be older than the locks.
const clockSQL = `(date_part('epoch', clock_timestamp()) * 1000000)::bigint`

// lock is for locks that are held only within the database, and so never for long.
func (db *database) lock(numbers ...int32) statement {
	return db.waitFor(lockSQL, inOrder(numbers), db.timeout/2)
}

// inOrder sorts locks, so that no two transactions wait for each other.
func inOrder(numbers []int32) []int32 {
	slices.Sort(numbers)
	return slices.Compact(numbers)
}

func (db *database) waitFor(sql string, numbers []int32, patience time.Duration) statement {
	var locks array
	for _, n := range numbers {
		locks.addNumber(int64(n))
	}
	return query(sql, number(db.lockClass), locks.literal(), milliseconds(patience))
}

// milliseconds is never zero, which to a setting means no limit.
func milliseconds(d time.Duration) literal { return number(max(d.Milliseconds(), 1)) }
