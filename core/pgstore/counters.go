package pgstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/storing/batch"
	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

// maxBatchSize is the ops in one transaction. The reply to so many charges fits a socket's buffer,
// so the database gets to its commit even if the client has gone.
const maxBatchSize = 256

var errGivenUp = errors.New("nobody waits for the transaction any more")

// counters gathers requests into batches. Each way has a batcher of its own, so that a request
// waits only for the round trips and the locks that it needs.
type counters struct {
	*database
	env        store.Env
	rejections *remote.Rejections
	// A request starts in one of the first two, which give it one try. If that does not settle
	// it, it goes on in the third.
	shortcut, longWay, inTurn batcher
}

type (
	batcher      = batch.Batcher[[]*request]
	requestBatch = batch.Batch[[]*request]
)

// way is one try at some requests. It marks those that it settles.
type way func(context.Context, *session, []*request) error

func newCounters(db *database, env store.Env) *counters {
	c := &counters{database: db, env: env, rejections: remote.NewRejections(env.Now)}
	newBatcher := func(send func(*requestBatch) bool, timeout time.Duration, flights int) batcher {
		return batcher{Send: send, Timeout: timeout, MaxSize: maxBatchSize, MaxFlights: flights, Costly: true, Starved: db.connections.starved}
	}
	c.shortcut = newBatcher(c.sendShortcut, db.timeout, counterConnections)
	c.longWay = newBatcher(c.sendLongWay, db.timeout, counterConnections)
	// One flight leaves the other connections to the requests that need not wait. A long wait here
	// says nothing of the server, so no batch lives to see this timeout: its callers give up first.
	c.inTurn = newBatcher(c.sendInTurn, 2*timeoutsForCounters*db.timeout, 1)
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
	unsettled := submit(first, requests, (*requestBatch).Wait)
	if len(unsettled) > 0 {
		submit(&c.inTurn, unsettled, func(b *requestBatch) error { return b.WaitSince(began, c.timeout) })
	}
}

// submit puts a call's requests into a batch, waits for that, and returns those that it has not settled.
func submit(to *batcher, requests []*request, wait func(*requestBatch) error) (unsettled []*request) {
	size := 0
	for _, req := range requests {
		size += len(req.ops)
	}
	b, err := to.Add(size, func(load *[]*request) { *load = append(*load, requests...) })
	if err == nil {
		err = wait(b)
	}
	for _, req := range requests {
		switch {
		case b == nil:
			guard.SetErr(req.asked, guard.NotRun(err))
		case err != nil:
			req.abandoned.Store(true)
			remote.GiveUp(b, err, req.verb, req.asked, req.read)
		default:
			guard.SetErr(req.asked, req.read(req.asked))
			if !req.settled {
				unsettled = append(unsettled, req)
			}
		}
	}
	return unsettled
}

func (c *counters) sendShortcut(b *requestBatch) (answered bool) { return c.try(b, c.takeShortcut) }

func (c *counters) sendLongWay(b *requestBatch) (answered bool) { return c.try(b, c.goLongWay) }

// sendInTurn goes on until nobody waits any more. Each try holds up more of the others than the one before.
func (c *counters) sendInTurn(b *requestBatch) (answered bool) {
	lacksShortcut := func(req *request) bool { return !req.hasShortcut() }
	if !slices.ContainsFunc(b.Load, lacksShortcut) { // or else one wait for the turns serves them all
		answered = c.try(b, c.takeShortcutInTurn)
	}
	answered = c.try(b, c.goLongWayInTurn) || answered
	for slices.ContainsFunc(b.Load, (*request).isPending) {
		answered = c.try(b, c.goLongWayWithStripes) || answered
	}
	return answered
}

// try is for those requests that still need an answer, and reports whether the server gave one.
// A failure settles them with its error. A lock that is held for long is none, and settles nothing.
func (c *counters) try(b *requestBatch, w way) (answered bool) {
	requests := b.Load
	if !slices.ContainsFunc(requests, (*request).isPending) {
		return false
	}
	err := c.forCounters(func(ctx context.Context, s *session) error {
		requests = pending(requests)
		if !b.Writing() || len(requests) == 0 {
			return errGivenUp
		}
		if err := w(ctx, s, requests); !errors.Is(err, errLockIsHeld) {
			return err
		}
		return nil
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

// CameAfterTheFirstRelease tells the engine that there are no old counters to look for.
func (*counters) CameAfterTheFirstRelease() {}

func (c *counters) Close() error {
	c.shortcut.Close()
	c.longWay.Close()
	c.inTurn.Close()
	c.close()
	return nil
}
