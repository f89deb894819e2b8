package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/storing/batch"
	"github.com/ratelimit/ratelimit/core/store"
)

// migrationPause is the wait before a request is repeated whose hash slot is moving.
const migrationPause = 10 * time.Millisecond

// Calls that did not run, and whose requests try again.
var (
	// errRegroup says that they have to be sorted by hash slot or by primary first.
	errRegroup = errors.New("redis refuses the keys of one call together")
	// errMoving is no outage, as the primary's other hash slots are well.
	errMoving = fmt.Errorf("%w: their hash slot is moving to another primary", store.ErrBusy)
)

// trips is one request's way to Redis and back: a single trip, unless its keys
// are in several hash slots. Together they take no longer than one may.
type trips struct {
	*servers
	// began is when the first trip did. It is zero until that is over.
	began time.Time
}

// ticket is a request's place in a batch.
type ticket struct {
	batch *batch.Batch[load]
	call  *call
	first int
	verb  store.Verb
}

// apply gives each op its answer or its Err. It reports whether it charged something
// that it then had to refund.
func (t *trips) apply(verb store.Verb, keys []string, ops []store.Op) (refunded bool) {
	for {
		if t.hasHashSlots.Load() && spansHashSlots(keys) {
			return t.acrossHashSlots(verb, keys, ops)
		}
		ticket := t.submit(verb, keys, ops)
		t.wait(ticket, ops)
		t.endTrip(ticket)
		if !t.mayRepeat(ops) {
			return false
		}
		t.pauseIfMoving(ops)
	}
}

// submit returns a ticket without a batch if the ops have failed already.
func (t *trips) submit(verb store.Verb, keys []string, ops []store.Op) (ticket ticket) {
	var tag string
	if t.hasHashSlots.Load() {
		tag = tagOf(keys[0])
	}
	var err error
	ticket.verb = verb
	ticket.batch, err = t.of(keys[0]).batcher.Add(len(ops), func(l *load) {
		ticket.call = l.callFor(tag)
		ticket.first = ticket.call.add(verb, keys, ops)
	})
	guard.SetErr(ops, guard.NotRun(err))
	return ticket
}

// wait copies a request's answers into its ops, or else fails them all.
func (t *trips) wait(ticket ticket, ops []store.Op) {
	var err error
	switch {
	case ticket.batch == nil:
		return
	case !t.began.IsZero():
		err = ticket.batch.WaitSince(t.began, t.timeout)
	default:
		err = ticket.batch.Wait()
	}
	if err != nil {
		ticket.giveUp(err, ops)
	} else {
		guard.SetErr(ops, ticket.call.read(ticket.first, ops))
	}
	// A primary that has been replaced may hang, be gone, or refuse in words of its own.
	if ops[0].Err != nil {
		t.lookForNewPrimaries()
	}
}

// endTrip takes the time of the first trip from its batch, which spares each request a look at the clock.
func (t *trips) endTrip(ticket ticket) {
	if t.began.IsZero() && ticket.batch != nil {
		t.began = ticket.batch.Opened()
	}
}

// together sends the parts of a stage side by side.
func (t *trips) together(parts []*part) {
	tickets := make([]ticket, len(parts))
	for i, p := range parts {
		tickets[i] = t.submit(p.verb, p.keys, p.ops)
	}
	for i, p := range parts {
		t.wait(tickets[i], p.ops)
	}
	var unsent []*part
	for i, p := range parts {
		t.endTrip(tickets[i])
		if t.mayRepeat(p.ops) {
			unsent = append(unsent, p)
		}
	}
	if len(unsent) > 0 {
		t.pauseIfMoving(unsent[0].ops)
		t.together(unsent)
	}
}

// mayRepeat reports whether the ops of one call should be sent again. A hash slot
// usually moves in milliseconds, so one timeout is long enough to wait for it.
func (t *trips) mayRepeat(ops []store.Op) bool {
	err := ops[0].Err
	if err == nil {
		return false
	}
	return errors.Is(err, errRegroup) || errors.Is(err, errMoving) && time.Since(t.began) < t.timeout
}

func (t *trips) pauseIfMoving(ops []store.Op) {
	if errors.Is(ops[0].Err, errMoving) {
		time.Sleep(migrationPause)
	}
}

func spansHashSlots(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return tagOf(key) != tagOf(keys[0]) })
}
