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
	// sorted by slot or by primary first.
	errRegroup = errors.New("redis refuses the keys of one call together")
	// errSomeFailed says that the ops of some slots have an Err.
	errSomeFailed = errors.New("some ops failed")
)

// trips is one request's way to Redis and back: a single trip, unless its keys
// are in several slots. Together they take no longer than one may.
type trips struct {
	*servers
	began time.Time
	made  bool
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
	for range 3 { // to learn of the slots, and of the primaries
		if t.hasSlots.Load() && spansSlots(keys) {
			return t.acrossSlots(verb, keys, ops)
		}
		var ticket ticket
		if ticket, err = t.submit(verb, keys, ops); err == nil {
			err = t.wait(ticket, ops)
		}
		if t.made = true; !errors.Is(err, errRegroup) {
			break
		}
	}
	return false, err
}

func (t *trips) submit(verb store.Verb, keys []string, ops []store.Op) (ticket ticket, err error) {
	var tag string
	if t.hasSlots.Load() {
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

// together sends shares side by side.
func (t *trips) together(shares ...*share) {
	tickets := make([]ticket, len(shares))
	for i, s := range shares {
		tickets[i], s.err = t.submit(s.verb, s.keys, s.ops)
	}
	for i, s := range shares {
		if s.err == nil {
			s.err = t.wait(tickets[i], s.ops)
		}
	}
	t.made = true
	if unsent := slices.DeleteFunc(slices.Clone(shares), func(s *share) bool { return !errors.Is(s.err, errRegroup) }); len(unsent) > 0 {
		t.together(unsent...)
	}
}

func spansSlots(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return tagOf(key) != tagOf(keys[0]) })
}

func rejects(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return !op.Outcome.Allowed && !op.Shadow })
}

func penalises(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return op.Outcome.Write && !op.Outcome.Allowed })
}
