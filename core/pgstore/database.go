package pgstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// maxFlights is the connections for counters. All else shares one more, and so holds up no request.
	maxFlights = 3
	// poolSize has spare places, as pgx keeps that of a silent connection for 15 s after giving it up.
	poolSize = 4 * (maxFlights + 1)
	// maxLockWaits is how often work tries again for its locks.
	maxLockWaits = 8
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
	log      *logbook.Log
	prefix   string
	timeout  time.Duration
	// lockClass is the first half of each advisory lock's key, and tells prefixes apart.
	lockClass int32
	// losesStatements says that a pooler in between cannot carry prepared ones, as PgBouncer before
	// 1.21. They are a third faster, so the store's own pool does without only once it has seen that.
	losesStatements atomic.Bool
	// hadTables tells tables that have gone from those that were never made.
	hadTables atomic.Bool

	// A connection is used only with a place in one of these.
	forCounters, forTheRest chan struct{}

	// closing ends when the store is closed.
	closing    context.Context
	stop       context.CancelFunc
	startSweep sync.Once
}

func openDatabase(s Store, logger *slog.Logger) (*database, error) {
	hash := sha256.Sum256([]byte(s.prefix()))
	db := &database{
		pool:        s.Pool,
		ownsPool:    s.Pool == nil,
		log:         logbook.New(logger),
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
		cfg.PingTimeout = cmp.Or(cfg.PingTimeout, db.timeout/2)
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

// work is some statements. It is repeated if they meet no tables, a lock that is held for long,
// or a connection that cannot run them.
type work func(context.Context, *pgx.Conn) error

// aside runs work that no decision waits for.
func (db *database) aside(ctx context.Context, w work) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(db.closing, cancel)()
	err := db.run(ctx, db.forTheRest, w)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the server did not answer: %w", os.ErrDeadlineExceeded)
	}
	return err
}

func (db *database) run(ctx context.Context, places chan struct{}, w work) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*db.timeout) // one is for connecting
	defer cancel()
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	case <-ctx.Done():
		return db.classify(ctx.Err())
	}
	for range db.pool.Stat().MaxConns() + maxLockWaits { // after a restart, all in the pool are dead
		var again bool
		if again, err = db.attempt(ctx, w); !again {
			break
		}
	}
	if err == nil {
		db.hadTables.Store(true)
		db.startSweep.Do(func() { go db.sweep() })
	}
	return db.classify(err)
}

func (db *database) attempt(ctx context.Context, w work) (again bool, err error) {
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return false, db.whyNoConnection(err)
	}
	defer pooled.Release() // which closes a connection that is still in a transaction
	conn := pooled.Conn()

	hadTables := db.hadTables.Load() // before the work, as other work may make the first ones meanwhile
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
		if hadTables {
			db.log.Seldom(slog.LevelError, "", tablesGone, slog.Any("error", err))
		}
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
	return codeOf(err) == lockNotAvailable, err
}

// whyNoConnection tells a pool that is used up from an outage, as clients can cause that.
func (db *database) whyNoConnection(err error) error {
	pool := db.pool.Stat()
	if !db.ownsPool && errors.Is(err, context.DeadlineExceeded) && pool.AcquiredConns() >= pool.MaxConns() {
		return fmt.Errorf("%w: the application uses all of its pool's connections; enlarge it, or give the store a URL", store.ErrBusy)
	}
	return err
}

func rollBack(ctx context.Context, conn *pgx.Conn) {
	const idle = 'I'
	if conn.PgConn().TxStatus() != idle {
		_, _ = conn.Exec(ctx, "ROLLBACK") // if that fails, the pool closes the connection
	}
}
