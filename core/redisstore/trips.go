package redisstore

import (
	"errors"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/batch"
	"github.com/ratelimit/ratelimit/core/store"
)

var (
	// errRegroup says that a call did not run, and that its requests have to be
	// sorted by hash slot or by primary first.
	errRegroup = errors.New("redis refuses the keys of one call together")
	// errSomeFailed says that the ops of some hash slots have an Err.
	errSomeFailed = errors.New("some ops failed")
)

// trips is one request's way to Redis and back: a single trip, unless its keys
// are in several hash slots. Together they take no longer than one may.
type trips struct {
	*servers
	began time.Time
	// made says that a trip is over, and so has used some of that time.
	made bool
}

// ticket is a request's place in a batch.
type ticket struct {
	batch *batch.Batch[load]
	call  *call
	first int
}

// apply reports whether it charged something that it then had to refund.
func (t *trips) apply(verb store.Verb, keys []string, ops []store.Op) (refunded bool, err error) {
	t.began = time.Now()
	for range 3 { // to learn of the hash slots, and of the primaries
		if t.hasHashSlots.Load() && spansHashSlots(keys) {
			return t.acrossHashSlots(verb, keys, ops)
		}
		var ticket ticket
		if ticket, err = t.submit(verb, keys, ops); err == nil {
			err = t.wait(ticket, ops)
		}
		t.made = true
		if !errors.Is(err, errRegroup) {
			break
		}
	}
	return false, err
}

func (t *trips) submit(verb store.Verb, keys []string, ops []store.Op) (ticket ticket, err error) {
	var tag string
	if t.hasHashSlots.Load() {
		tag = tagOf(keys[0])
	}
	ticket.batch, err = t.of(keys[0]).batcher.Add(len(ops), func(l *load) {
		ticket.call = l.callFor(tag)
		ticket.first = ticket.call.add(verb, keys, ops)
	})
	return ticket, err
}

// wait copies a request's answers into its ops.
func (t *trips) wait(ticket ticket, ops []store.Op) (err error) {
	if t.made {
		err = ticket.batch.WaitSince(t.began, t.timeout)
	} else {
		err = ticket.batch.Wait()
	}
	if err != nil {
		return err
	}
	return ticket.call.read(ticket.first, ops)
}

// together sends the parts of a stage side by side.
func (t *trips) together(parts []*part) {
	tickets := make([]ticket, len(parts))
	for i, p := range parts {
		tickets[i], p.err = t.submit(p.verb, p.keys, p.ops)
	}
	var unsent []*part
	for i, p := range parts {
		if p.err == nil {
			p.err = t.wait(tickets[i], p.ops)
		}
		if errors.Is(p.err, errRegroup) {
			unsent = append(unsent, p)
		}
	}
	t.made = true
	if len(unsent) > 0 {
		t.together(unsent)
	}
}

func spansHashSlots(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return tagOf(key) != tagOf(keys[0]) })
}

func rejects(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return !op.Outcome.Allowed && !op.Shadow })
}

func penalises(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return op.Outcome.Write && !op.Outcome.Allowed })
}
