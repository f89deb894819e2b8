package pgstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/batch"
	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/counting/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

// maxBatchSize is the ops in one transaction. The reply to so many charges fits a socket's buffer,
// so the database gets to its commit even if the client has gone.
const maxBatchSize = 256

var errGivenUp = errors.New("nobody waits for the transaction any more")

// counters gathers requests into batches. Each kind has a lane of its own, so that a request
// waits only for the round trips and the locks that it needs.
type counters struct {
	*database
	env        store.Env
	rejections *remote.Rejections
	// A request starts in one of the first two. If it loses a race there, it goes on in the third.
	shortcut, longWay, inTurn lane
}

type (
	lane = batch.Batcher[[]*request]
	trip = batch.Batch[[]*request]
)

// way is one try at some requests. It marks those that it settles.
type way func(context.Context, *session, []*request) error

func newCounters(db *database, env store.Env) *counters {
	c := &counters{database: db, env: env, rejections: remote.NewRejections(env.Now)}
	newLane := func(send func(*trip) bool, timeout time.Duration, flights int) lane {
		return lane{Send: send, Timeout: timeout, MaxSize: maxBatchSize, MaxFlights: flights, Costly: true, Starved: db.connections.starved}
	}
	c.shortcut = newLane(c.sendShortcut, db.timeout, counterConnections)
	c.longWay = newLane(c.sendLongWay, db.timeout, counterConnections)
	// One flight leaves the other connections to the requests that need not wait.
	c.inTurn = newLane(c.sendInTurn, 2*timeoutsPerTurn*db.timeout, 1)
	return c
}

func (c *counters) Apply(_ context.Context, verb store.Verb, ops []store.Op) error {
	c.rejections.Apply(verb, ops, func() (refunded bool) {
		c.ask(requestsFor(verb, ops))
		return false // a stage is always one transaction
	})
	return nil // each op that failed has its Err
}

// ask gives each op of a call its answer or its Err.
func (c *counters) ask(requests []*request) {
	if len(requests) == 0 {
		return
	}
	began := time.Now()
	first := &c.longWay
	if requests[0].hasShortcut() {
		first = &c.shortcut
	}
	losers := travel(first, requests, (*trip).Wait)
	if len(losers) > 0 {
		travel(&c.inTurn, losers, func(t *trip) error { return t.WaitSince(began, c.timeout) })
	}
}

// travel sends a call's requests down a lane, and returns those that have lost a race there.
func travel(l *lane, requests []*request, wait func(*trip) error) (losers []*request) {
	size := 0
	for _, req := range requests {
		size += len(req.ops)
	}
	t, err := l.Add(size, func(load *[]*request) { *load = append(*load, requests...) })
	if err == nil {
		err = wait(t)
	}
	for _, req := range requests {
		switch {
		case t == nil:
			guard.SetErr(req.asked, guard.NotRun(err))
		case err != nil:
			req.abandoned.Store(true)
			remote.GiveUp(t, err, req.verb, req.asked, req.read)
		default:
			guard.SetErr(req.asked, req.read(req.asked))
			if !req.settled {
				losers = append(losers, req)
			}
		}
	}
	return losers
}

func (c *counters) sendShortcut(t *trip) (answered bool) { return c.send(t, t.Load, c.takeShortcut) }

func (c *counters) sendLongWay(t *trip) (answered bool) { return c.send(t, t.Load, c.goLongWay) }

// sendInTurn settles all. A turn can still be lost to a server of a release that knows none.
func (c *counters) sendInTurn(t *trip) (answered bool) {
	lacksShortcut := func(req *request) bool { return !req.hasShortcut() }
	answered = c.send(t, slices.DeleteFunc(slices.Clone(t.Load), lacksShortcut), c.takeShortcutInTurn)
	for slices.ContainsFunc(t.Load, (*request).isPending) {
		answered = c.send(t, t.Load, c.goLongWayInTurn)
	}
	return answered
}

// send tries those requests that still need an answer, and reports whether the server gave one.
// If it fails, it settles them with the error.
func (c *counters) send(t *trip, requests []*request, w way) (answered bool) {
	if !slices.ContainsFunc(requests, (*request).isPending) {
		return false
	}
	err := c.forCounters(func(ctx context.Context, s *session) error {
		requests = pending(requests)
		if !t.Writing() || len(requests) == 0 {
			return errGivenUp
		}
		err := w(ctx, s, requests)
		if errors.Is(err, errLockIsHeld) {
			t.Heard()
		}
		return err
	})
	for _, req := range requests {
		if err != nil && !req.settled {
			req.settled = true
			req.err = err
		}
	}
	return err == nil || codeOf(err) != ""
}

// Timeout implements store.Timed.
func (c *counters) Timeout() time.Duration { return c.timeout }

func (c *counters) Close() error {
	c.shortcut.Close()
	c.longWay.Close()
	c.inTurn.Close()
	c.close()
	return nil
}
