package pgstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/batch"
	"github.com/ratelimit/ratelimit/core/internal/counting/records"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	// maxBatchSize is the ops in one transaction.
	maxBatchSize = 256
	// smallBatchSize is the ops that cost about as much as a transaction's statements and its commit.
	smallBatchSize = 32
	// After this many timeouts a commit is given up, and its late reply is lost.
	timeoutsPerCommit = 4
	// expiryStep rounds a row's expiry up, so that few updates have to change its index.
	expiryStep = 10 * time.Second
)

const (
	// loadSQL returns the time, and each row as its key followed by its state.
	loadSQL = `SELECT clock_timestamp(), ARRAY(SELECT key || state FROM ratelimit_counters WHERE key = ANY($1::bytea[]))`
	// saveSQL has unnest in the list of columns, as in FROM it would first copy each array to a table.
	saveSQL = `
INSERT INTO ratelimit_counters (key, state, expires) SELECT unnest($1::bytea[]), unnest($2::bytea[]), unnest($3::timestamptz[])
ON CONFLICT (key) DO UPDATE SET state = excluded.state, expires = excluded.expires`
	deleteSQL = `DELETE FROM ratelimit_counters WHERE key = ANY($1::bytea[])`
)

var errGivenUp = errors.New("nobody waits for the transaction any more")

// load is the requests of one batch, and so of one transaction.
type load struct {
	requests []*request
	err      error
}

// send runs a batch, and reports whether the server answered.
func (c *counters) send(b *batch.Batch[load]) (answered bool) {
	b.Load.err = c.run(c.closing, c.forCounters, func(ctx context.Context, conn *pgx.Conn) error { return c.transact(ctx, conn, b) })
	return b.Load.err == nil || codeOf(b.Load.err) != ""
}

func (c *counters) transact(ctx context.Context, conn *pgx.Conn, b *batch.Batch[load]) error {
	if !b.Writing() {
		return errGivenUp
	}
	rows, serverTime, err := c.lockAndLoad(ctx, conn, b.Load.requests)
	if err != nil {
		return err
	}
	if b.GivenUp() { // its requests have been counted elsewhere
		return errGivenUp
	}
	now := serverTime.UnixMicro()
	if c.env.ClockSet {
		now = c.env.Now()
		serverTime = serverTime.Add(time.Minute) // that clock may be slower
	}
	for _, req := range b.Load.requests {
		req.compute(rows, now)
	}
	ctx, cancel := context.WithTimeout(c.closing, timeoutsPerCommit*c.timeout)
	defer cancel()
	return commit(ctx, conn, c.changes(rows, serverTime))
}

// lockAndLoad is the first round trip. It returns a row for each key, also for an absent one.
func (c *counters) lockAndLoad(ctx context.Context, conn *pgx.Conn, requests []*request) (rows map[key]*row, serverTime time.Time, err error) {
	rows = make(map[key]*row, len(requests))
	keys := make(pgtype.FlatArray[[]byte], 0, len(requests))
	locks := make([]int32, 0, len(requests))
	for _, req := range requests {
		for i := range req.keys {
			k := &req.keys[i]
			if rows[*k] == nil {
				rows[*k] = &row{key: k[:]}
				keys = append(keys, k[:])
			}
			if req.verb != store.Peek {
				locks = append(locks, k.stripe())
			}
		}
	}
	slices.Sort(locks) // so that no two transactions wait for each other

	first := c.begin(slices.Compact(locks)...)
	var found pgtype.FlatArray[[]byte]
	first.Queue(c.sql(loadSQL), keys).QueryRow(func(r pgx.Row) error { return r.Scan(&serverTime, &found) })
	if err := conn.SendBatch(ctx, first).Close(); err != nil {
		return nil, serverTime, err
	}
	for _, keyAndState := range found {
		rows[key(keyAndState)].stored = keyAndState[len(key{}):]
	}
	return rows, serverTime, nil
}

// changes returns the statements of the second round trip. For rejections there are none.
func (c *counters) changes(rows map[key]*row, serverTime time.Time) *pgx.Batch {
	saved := make(pgtype.FlatArray[[]byte], 0, len(rows))
	states := make(pgtype.FlatArray[[]byte], 0, len(rows))
	expiries := make(pgtype.FlatArray[pgtype.Timestamptz], 0, len(rows))
	var deleted pgtype.FlatArray[[]byte]
	for _, r := range rows {
		switch {
		case r.changed && r.lasts > 0:
			saved = append(saved, r.key)
			states = append(states, records.Append(nil, r.state))
			expiries = append(expiries, pgtype.Timestamptz{Time: expiryOf(serverTime, r.lasts), Valid: true})
		case r.changed && r.stored != nil:
			deleted = append(deleted, r.key)
		}
	}
	var b pgx.Batch
	if len(saved) > 0 {
		b.Queue(c.sql(saveSQL), saved, states, expiries)
	}
	if len(deleted) > 0 {
		b.Queue(c.sql(deleteSQL), deleted)
	}
	return &b
}

// expiryOf adds in microseconds, as a debt can last longer than a time.Duration.
func expiryOf(serverTime time.Time, lasts int64) time.Time {
	return time.UnixMicro(serverTime.UnixMicro() + lasts).Truncate(expiryStep).Add(expiryStep)
}

// row is a counter during a transaction.
type row struct {
	key []byte
	// stored is nil for one that the table does not have.
	stored []byte
	// state holds once stored has been parsed.
	state  algorithm.State
	parsed bool

	changed bool
	// lasts is the microseconds until the changed state expires.
	lasts int64
}

func (r *row) load(a *algorithm.Algorithm) algorithm.State {
	if !r.parsed {
		r.state, _ = records.Parse(r.stored, a.KeepsLog) // the next charge replaces a foreign value
		r.parsed = true
	}
	return r.state
}

func (r *row) set(state algorithm.State, lasts int64) {
	if lasts <= 0 {
		state = algorithm.State{}
	}
	r.state = state
	r.changed = true
	r.lasts = lasts
}
