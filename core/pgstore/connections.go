package pgstore

import (
	"cmp"
	"context"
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
	errServerIsFull = fmt.Errorf("%w; the server has reached max_connections, so raise that, or let others use fewer", guard.ErrStarved)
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
	// pooled says that the latest connection is not known to be direct.
	pooled atomic.Bool
	// serverIsFull says that the server has refused a connection, and the store has had none since.
	serverIsFull atomic.Bool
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
	for {
		if err := c.places.acquire(ctx); err != nil {
			return nil, err
		}
		pooled, err := c.pool.Acquire(ctx)
		if err == nil {
			c.lent.Add(1)
			c.serverIsFull.Store(false)
			return &connection{Conn: pooled, from: c}, nil
		}
		full := tooManyConnections(err)
		c.serverIsFull.Store(full)
		hasOtherHosts := !full && c.hosts.forget()
		switch {
		case ctx.Err() != nil:
		case hasOtherHosts:
			c.places.release()
			continue
		case full || c.lent.Load() > 0 || c.pool.Stat().IdleConns() > 0:
			c.log.Seldom(slog.LevelWarn, "", "the store cannot open another connection, so it makes do with those that it has", slog.Any("error", err))
			time.AfterFunc(refusalPause, c.places.release)
			continue
		}
		c.places.release()
		return nil, err
	}
}

// starved returns an error if work that is overdue may only be waiting for a connection. Once
// it is written, it can still wait for one of a pooler's, which looks just like a silent server.
func (c *connections) starved(written bool) error {
	pool := c.pool.Stat()
	switch {
	case c.pooled.Load():
		return errPoolerIsFull
	case written:
		return nil
	case c.serverIsFull.Load():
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
func (c *connection) session(ctx context.Context) (s *session, err error) {
	conn := c.Conn.Conn().PgConn()
	s = sessionOf(conn, c.from.store.prefix())
	c.from.pooled.Store(s == nil || !s.direct)
	switch {
	case s == nil:
		s, err = newSession(ctx, conn, c.from.store)
		if ctx.Err() == nil {
			c.from.pooled.Store(err == nil && !s.direct)
		}
	case hasUnreadInput(conn.Conn()):
		err = conn.Ping(ctx)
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
