package pgstore

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

// This file has the start and the end of every transaction.

// prepareSQL sets, for this transaction alone, what the store must not leave to the database's
// defaults:
//
//   - A commit waits for the disk. It waits for a standby, which may be absent, only if the database says so.
//   - A server that freezes or is cut off keeps its locks for half a timeout, so that those who
//     wait for them still get an answer. PostgreSQL 9.5 has no such setting.
//   - A wait for a lock is shorter than that, and is then tried again. Otherwise such a server's
//     other transactions would each get the lock in turn, and keep it as long.
//   - A statement is planned once, is not compiled, and uses the index even if the table was small at that time.
//     It builds no bitmap, which for a few rows costs more than it saves.
const prepareSQL = `
SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'local', true) END,
       CASE WHEN current_setting('server_version_num')::int >= 90600 THEN set_config('idle_in_transaction_session_timeout', $1, true) END,
       set_config('lock_timeout', $2, true),
       CASE WHEN current_setting('server_version_num')::int >= 120000 THEN set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('jit', 'off', true) END,
       set_config('enable_seqscan', 'off', true),
       set_config('enable_bitmapscan', 'off', true)`

// lockSQL takes the locks in the order given.
const lockSQL = `SELECT pg_advisory_xact_lock($1, unnest($2::int[]))`

// begin returns the start of a transaction with some locks. Its later statements see all that the
// locks' earlier holders have committed, which at a stricter isolation level they would not.
func (db *database) begin(locks ...int32) *pgx.Batch {
	milliseconds := func(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }
	var b pgx.Batch
	b.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	b.Queue(prepareSQL, milliseconds(db.timeout/2), milliseconds(db.timeout/4))
	b.Queue(lockSQL, db.lockClass, locks)
	return &b
}

// commit sends a transaction's last statements, and its end.
func commit(ctx context.Context, conn *pgx.Conn, last *pgx.Batch) error {
	last.Queue("COMMIT")
	err := conn.SendBatch(ctx, last).Close()
	if err != nil && !rolledBack(err) {
		return fmt.Errorf("%w: %w", errInDoubt, err)
	}
	return err
}
