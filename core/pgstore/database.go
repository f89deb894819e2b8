package pgstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// maxFlights is the connections for counters. All else shares one more, and so holds up no request.
	maxFlights     = 3
	maxConnections = maxFlights + 1

	// connectTimeout replaces pgx's two minutes, for which a lost attempt would keep its place in the pool.
	connectTimeout = 5 * time.Second
)

// The advisory locks, beside the counters' stripes from 0 on. Their numbers are part of the stored
// format, as servers of two releases have to agree on them.
const (
	schemaLock    int32 = -1
	overridesLock int32 = -2
)

// database runs work on the connections, and knows nothing of counters.
type database struct {
	pool     *pgxpool.Pool
	ownsPool bool
	prefix   string
	timeout  time.Duration
	// lockClass is the first half of each advisory lock's key, and tells prefixes apart.
	lockClass int32
	// losesStatements says that a pooler in between cannot carry prepared ones, as PgBouncer before
	// 1.21. They are a third faster, so the store's own pool does without only once it has seen that.
	losesStatements atomic.Bool

	// A connection is used only with a place in one of these.
	forCounters, forTheRest chan struct{}

	// closing ends when the store is closed.
	closing    context.Context
	stop       context.CancelFunc
	startSweep sync.Once
}

func poolConfig(url string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil { // its text may have the password
		return nil, errors.New("the URL or one of its options cannot be read; write it as postgres://user:password@host:5432/database, with special characters percent-encoded, and check that the files it names exist")
	}
	cfg.MaxConns = maxConnections
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectTimeout)
	return cfg, nil
}

func openDatabase(s Store) (*database, error) {
	hash := sha256.Sum256([]byte(s.prefix()))
	db := &database{
		pool:        s.Pool,
		ownsPool:    s.Pool == nil,
		prefix:      s.prefix(),
		timeout:     s.timeout(),
		lockClass:   int32(binary.BigEndian.Uint32(hash[:])),
		forCounters: make(chan struct{}, maxFlights),
		forTheRest:  make(chan struct{}, 1),
	}
	if db.ownsPool {
		cfg, err := poolConfig(s.URL)
		if err != nil {
			return nil, err
		}
		cfg.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
			if db.losesStatements.Load() {
				conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
			}
			return nil
		}
		if db.pool, err = pgxpool.NewWithConfig(context.Background(), cfg); err != nil {
			return nil, err
		}
	}
	db.closing, db.stop = context.WithCancel(context.Background())
	return db, nil
}

func (db *database) close() {
	db.stop()
	if db.ownsPool {
		go db.pool.Close() // it would wait for a frozen server
	}
}

func (db *database) sql(text string) string { return withPrefix(text, db.prefix) }

// work is some statements. It is repeated if they meet no tables, or a connection that cannot run them.
type work func(context.Context, *pgx.Conn) error

// aside runs work that no decision waits for.
func (db *database) aside(ctx context.Context, w work) error {
	ctx, cancel := context.WithTimeout(ctx, 2*db.timeout) // one is for connecting
	defer cancel()
	defer context.AfterFunc(db.closing, cancel)()
	err := db.run(ctx, db.forTheRest, w)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the server did not answer: %w", os.ErrDeadlineExceeded)
	}
	return err
}

func (db *database) run(ctx context.Context, places chan struct{}, w work) (err error) {
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for range maxConnections + 1 { // after a restart, all in the pool are dead
		var again bool
		if again, err = db.attempt(ctx, w); !again {
			break
		}
	}
	if err == nil {
		db.startSweep.Do(func() { go db.sweep() })
	}
	return db.classify(err)
}

func (db *database) attempt(ctx context.Context, w work) (again bool, err error) {
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return false, err
	}
	defer pooled.Release() // which closes a connection that is still in a transaction
	conn := pooled.Conn()

	err = w(ctx, conn)
	switch {
	case err == nil || errors.Is(err, errInDoubt):
		return false, err
	case conn.IsClosed():
		return ctx.Err() == nil, err
	case codeOf(err) == readOnly: // after a failover, a new connection may find the primary
		_ = conn.Close(ctx)
		return false, err
	}
	rollBack(ctx, conn)
	if codeOf(err) == undefinedTable {
		failure := db.createTables(ctx, conn)
		if failure == nil {
			return true, err
		}
		err = failure
	}
	if lostStatement(err) && db.ownsPool {
		db.losesStatements.Store(true)
		db.pool.Reset()
		return true, err
	}
	return false, err
}

func rollBack(ctx context.Context, conn *pgx.Conn) {
	const idle = 'I'
	if conn.PgConn().TxStatus() != idle {
		_, _ = conn.Exec(ctx, "ROLLBACK") // if that fails, the pool closes the connection
	}
}

// prepareSQL sets, for this transaction alone, what the store must not leave to the database's
// defaults:
//
//   - A commit waits for the disk.
//   - A server that freezes or is cut off keeps its locks for half a timeout, so that those who
//     wait for them still get an answer. PostgreSQL 9.5 has no such setting.
//   - A statement is planned once, is not compiled, and uses the index even if the table was small at that time.
const prepareSQL = `
SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END,
       CASE WHEN current_setting('server_version_num')::int >= 90600 THEN set_config('idle_in_transaction_session_timeout', $1, true) END,
       set_config('lock_timeout', $2, true),
       CASE WHEN current_setting('server_version_num')::int >= 120000 THEN set_config('plan_cache_mode', 'force_generic_plan', true) || set_config('jit', 'off', true) END,
       set_config('enable_seqscan', 'off', true)`

// lockSQL takes the locks in the order given.
const lockSQL = `SELECT count(pg_advisory_xact_lock($1, number)) FROM unnest($2::int[]) AS number`

// begin returns the start of a transaction with some locks. Its later statements see all that the
// locks' earlier holders have committed, which at a stricter isolation level they would not.
func (db *database) begin(locks ...int32) *pgx.Batch {
	milliseconds := func(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }
	var b pgx.Batch
	b.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	b.Queue(prepareSQL, milliseconds(db.timeout/2), milliseconds(db.timeout))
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
