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

	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

const (
	// counterConnections is those for counters. All else shares one more, and so holds up no request.
	counterConnections = 3
	// maxLockWaits is how often work tries again for its locks.
	maxLockWaits = 8

	// Work on counters outlasts a request's wait of four timeouts, as a late reply is still of use.
	timeoutsForCounters = 5
	// Of the timeouts for other work, one is for connecting.
	timeoutsAside = 2
)

// database runs work on the connections, and knows nothing of counters.
type database struct {
	connections *connections
	log         *logbook.Log
	prefix      string
	timeout     time.Duration
	// lockClass is the first half of each advisory lock's key, and tells prefixes apart.
	lockClass int32
	// hadTables tells tables that have gone from those that were never made.
	hadTables atomic.Bool

	// Work runs only with a place in one of these.
	counterPlaces, asidePlaces semaphore

	// closing ends when the store is closed.
	closing    context.Context
	stop       context.CancelFunc
	startSweep sync.Once
}

func openDatabase(s Store, logger *slog.Logger) (_ *database, err error) {
	hash := sha256.Sum256([]byte(s.prefix()))
	db := &database{
		log:           logbook.New(logger),
		prefix:        s.prefix(),
		timeout:       s.timeout(),
		lockClass:     int32(binary.BigEndian.Uint32(hash[:])),
		counterPlaces: make(semaphore, counterConnections),
		asidePlaces:   make(semaphore, 1),
	}
	if db.connections, err = openConnections(s, db.log); err != nil {
		return nil, err
	}
	db.closing, db.stop = context.WithCancel(context.Background())
	return db, nil
}

func (db *database) close() {
	db.stop()
	db.connections.close()
}

// work is one transaction. It is repeated if it meets no tables, a lock that is held for long,
// or a connection that cannot run it.
type work func(context.Context, *session) error

// forCounters runs work that decisions wait for.
func (db *database) forCounters(w work) error {
	ctx, cancel := context.WithTimeout(db.closing, timeoutsForCounters*db.timeout)
	defer cancel()
	return db.classify(db.run(ctx, db.counterPlaces, w))
}

// aside runs work that no decision waits for.
func (db *database) aside(ctx context.Context, w work) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(db.closing, cancel)()
	ctx, expire := context.WithTimeout(ctx, timeoutsAside*db.timeout)
	defer expire()

	err := db.classify(db.run(ctx, db.asidePlaces, w))
	if errors.Is(err, context.DeadlineExceeded) {
		return cmp.Or(db.connections.shortage(), fmt.Errorf("the server did not answer: %w", os.ErrDeadlineExceeded))
	}
	return err
}

// readAside returns the tuples of one statement.
func (db *database) readAside(ctx context.Context, st statement) (tuples []tuple, err error) {
	err = db.aside(ctx, func(ctx context.Context, s *session) (err error) {
		tuples, err = s.send(ctx, st)
		return err
	})
	return tuples, err
}

// writeAside commits some statements, and returns the tuples of the last.
func (db *database) writeAside(ctx context.Context, statements ...statement) (tuples []tuple, err error) {
	err = db.aside(ctx, func(ctx context.Context, s *session) (err error) {
		tuples, err = s.commit(ctx, s.begin(statements...)...)
		return err
	})
	return tuples, err
}

func (db *database) run(ctx context.Context, places semaphore, w work) (err error) {
	if err := places.acquire(ctx); err != nil {
		return err
	}
	defer places.release()
	for range db.connections.mostInPool + maxLockWaits { // after a restart, all in the pool are dead
		var again bool
		if again, err = db.attempt(ctx, w); !again {
			break
		}
	}
	if err == nil {
		db.hadTables.Store(true)
		db.startSweep.Do(func() { go db.sweep() })
	}
	return err
}

func (db *database) attempt(ctx context.Context, w work) (again bool, err error) {
	conn, err := db.connections.acquire(ctx)
	if err != nil {
		return false, err
	}
	defer conn.release()

	hadTables := db.hadTables.Load() // before the work, as other work may make the first ones meanwhile
	s, err := conn.session(ctx)
	if err == nil {
		err = w(ctx, s)
	}
	switch {
	case errors.Is(err, errInDoubt):
		return false, err
	case err != nil && conn.isClosed():
		return ctx.Err() == nil, err
	case codeOf(err) == readOnly: // after a failover, a new connection may find the primary
		conn.reject(ctx)
		return false, err
	case s == nil:
		return false, err
	}
	s.rollBack(ctx)
	if codeOf(err) == undefinedTable {
		if hadTables {
			db.log.Seldom(slog.LevelError, "", tablesGone, slog.Any("error", err))
		}
		failure := db.createTables(ctx, s)
		if failure == nil {
			return true, err
		}
		err = failure
	}
	return errors.Is(err, errLockIsHeld) || lostStatement(err), err
}
