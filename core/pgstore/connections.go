package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

const (
	maxConnections = counterConnections + 1
	// refusalPause is how long the store makes do with one connection fewer, once one was refused.
	refusalPause = time.Second
)

var (
	errServerIsFull = fmt.Errorf("%w; the server has reached max_connections, or its pooler max_client_conn, so raise that, or let others use fewer", guard.ErrStarved)
	errPoolIsFull   = fmt.Errorf("%w; the application uses all of its pool, so enlarge that, or give the store a URL", guard.ErrStarved)
	errPoolerIsFull = fmt.Errorf("%w; the pooler's are all in use, or the server behind it does not answer", guard.ErrStarved)
)

// connections lends those of a pool, and makes do with as many as it can get.
type connections struct {
	pool       *pgxpool.Pool
	ownsPool   bool
	mostInPool int32
	hosts      hosts
	store      Store
	log        *logbook.Log

	// places has one for each connection that is lent or being opened, or was just refused.
	places semaphore
	lent   atomic.Int32
	// waiting counts those who want one.
	waiting atomic.Int32
	// mayBePooled says that the latest connection is not known to be direct.
	mayBePooled atomic.Bool
	// foundFull is when the server last said that it has too many connections. It may be nil.
	foundFull atomic.Pointer[time.Time]
}

func openConnections(s Store, log *logbook.Log) (*connections, error) {
	c := &connections{pool: s.Pool, ownsPool: s.Pool == nil, store: s, log: log, places: make(semaphore, maxConnections)}
	if c.ownsPool {
		cfg, err := poolConfig(s.URL)
		if err != nil {
			return nil, err
		}
		cfg.PingTimeout = cmp.Or(cfg.PingTimeout, s.timeout()/2)
		cfg.BeforeConnect = c.hosts.beforeConnect
		if c.pool, err = pgxpool.NewWithConfig(context.Background(), cfg); err != nil {
			return nil, err
		}
	}
	c.mostInPool = c.pool.Stat().MaxConns()
	return c, nil
}

func (c *connections) close() {
	if c.ownsPool {
		go c.pool.Close() // it would wait for a frozen server
	}
}

// acquire waits for a connection that works, if a new one cannot be had.
func (c *connections) acquire(ctx context.Context) (*connection, error) {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	for {
		if err := c.places.acquire(ctx); err != nil {
			return nil, err
		}
		conn, err := c.pool.Acquire(ctx)
		if err == nil {
			c.lent.Add(1)
			return &connection{Conn: conn, from: c}, nil
		}
		full := tooManyConnections(err)
		if full {
			c.foundFull.Store(new(time.Now()))
		} else {
			c.hosts.forget()
		}
		hasOtherHosts := !full && errors.Is(err, errPassedOver)
		hasOneThatWorks := c.lent.Load() > 0 || c.pool.Stat().IdleConns() > 0
		switch inTime := ctx.Err() == nil; {
		case inTime && hasOtherHosts:
			c.places.release()
		case inTime && (full || hasOneThatWorks):
			c.log.Seldom(slog.LevelWarn, "", "the store cannot open another connection, so it makes do with those that it has", slog.Any("error", err))
			time.AfterFunc(refusalPause, c.places.release)
		default:
			c.places.release()
			return nil, err
		}
	}
}

// starved returns an error if work that is overdue may only be waiting for a connection. The
// wait for one of a pooler's cannot be told from a silent server.
func (c *connections) starved() error {
	if c.waiting.Load() == 0 && !c.mayBePooled.Load() {
		return nil
	}
	return c.shortage()
}

// shortage returns why connections are hard to get, or nil.
func (c *connections) shortage() error {
	foundFull, pool := c.foundFull.Load(), c.pool.Stat()
	switch {
	case c.mayBePooled.Load():
		return errPoolerIsFull
	case foundFull != nil && time.Since(*foundFull) < 2*refusalPause:
		return errServerIsFull
	case !c.ownsPool && pool.AcquiredConns() >= pool.MaxConns():
		return errPoolIsFull
	default:
		return nil
	}
}

// connection is one that is lent.
type connection struct {
	*pgxpool.Conn
	from *connections
}

// session first makes sure that the server has not hung up, since a write that gets no answer
// cannot be repeated.
func (c *connection) session(ctx context.Context) (*session, error) {
	conn := c.Conn.Conn().PgConn()
	s := sessionOf(conn, c.from.store.prefix())
	if s == nil {
		return c.firstSession(ctx)
	}
	c.from.mayBePooled.Store(!s.direct)
	if hasUnreadInput(conn.Conn()) {
		return s, conn.Ping(ctx)
	}
	return s, nil
}

// firstSession assumes a pooler until it has an answer: only that lets a client in, and then keeps it waiting.
func (c *connection) firstSession(ctx context.Context) (*session, error) {
	c.from.mayBePooled.Store(true)
	s, err := newSession(ctx, c.Conn.Conn().PgConn(), c.from.store)
	if ctx.Err() == nil {
		throughAPooler := err == nil && !s.direct
		c.from.mayBePooled.Store(throughAPooler || bouncerGaveUp(err))
	}
	return s, err
}

func (c *connection) isClosed() bool { return c.Conn.Conn().IsClosed() }

// reject closes a connection to the wrong host.
func (c *connection) reject(ctx context.Context) {
	c.from.hosts.forget()
	_ = c.Conn.Conn().Close(ctx) // it is of no use either way
}

// release closes a connection that is still in a transaction.
func (c *connection) release() {
	c.Release()
	c.from.lent.Add(-1)
	c.from.places.release()
}

// semaphore serves those who wait in the order in which they came.
type semaphore chan struct{}

func (s semaphore) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) release() { <-s }
