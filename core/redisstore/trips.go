package redisstore

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/batch"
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

// share is the ops of a stage that have one hash tag, and so one slot.
type share struct {
	keys []string
	ops  []store.Op
	// places are the ops' indexes in the stage.
	places []int
	err    error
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

// together sends shares side by side, and reports whether all were answered.
func (t *trips) together(verb store.Verb, shares ...*share) bool {
	tickets := make([]ticket, len(shares))
	for i, s := range shares {
		tickets[i], s.err = t.submit(verb, s.keys, s.ops)
	}
	for i, s := range shares {
		if s.err == nil {
			s.err = t.wait(tickets[i], s.ops)
		}
	}
	t.made = true
	if unsent := slices.DeleteFunc(slices.Clone(shares), func(s *share) bool { return !errors.Is(s.err, errRegroup) }); len(unsent) > 0 {
		t.together(verb, unsent...)
	}
	return !slices.ContainsFunc(shares, func(s *share) bool { return s.err != nil })
}

// acrossSlots applies a verb that no one script call can cover. A Take reads all
// shares first, so that a request which does not fit charges none.
func (t *trips) acrossSlots(verb store.Verb, keys []string, stage []store.Op) (refunded bool, err error) {
	shares, first := split(keys, stage), verb
	if verb == store.Take {
		first = store.Peek
	}
	t.together(first, shares...)
	if err := publish(stage, shares...); err != nil || verb != store.Take {
		return false, err
	}
	if rejects(stage) {
		t.penalise(shares, stage)
		return false, nil
	}
	// They are charged in one order, so that two requests cannot each take the last
	// unit that the other needs. A request that loses a race is refunded.
	for i, s := range shares {
		if !t.together(store.Take, s) || rejects(s.ops) {
			err = publish(stage, s)
			t.refund(shares[:i])
			return i > 0, err
		}
	}
	return false, publish(stage, shares...)
}

// penalise writes the penalties that reading left out. One that is lost admits nothing.
func (t *trips) penalise(shares []*share, stage []store.Op) {
	shares = slices.DeleteFunc(shares, func(s *share) bool { return !penalises(s.ops) })
	t.together(refuse, shares...)
	for _, s := range shares {
		for i, place := range s.places {
			if s.err == nil && !s.ops[i].Outcome.Allowed { // one that fits by now was not charged, and must not admit
				stage[place] = s.ops[i]
			}
		}
	}
}

func (t *trips) refund(shares []*share) {
	shares = slices.DeleteFunc(slices.Clone(shares), func(s *share) bool {
		return slices.ContainsFunc(s.ops, func(op store.Op) bool { return op.Rule.Algorithm.Adjust == nil })
	})
	for _, s := range shares {
		for i := range s.ops {
			op := &s.ops[i]
			if op.Cost, op.Stamp = -op.Cost, op.Outcome.Stamp; !op.Outcome.Allowed {
				op.Cost = 0 // a shadow that did not fit
			}
		}
	}
	t.together(store.Adjust, shares...) // a refund that is lost admits nothing
}

// split returns a stage's shares, in the same order in every process.
func split(keys []string, ops []store.Op) []*share {
	byTag := map[string]*share{}
	for i, key := range keys {
		s := cmp.Or(byTag[tagOf(key)], &share{})
		s.keys, s.ops, s.places = append(s.keys, key), append(s.ops, ops[i]), append(s.places, i)
		byTag[tagOf(key)] = s
	}
	return slices.SortedFunc(maps.Values(byTag), func(a, b *share) int { return cmp.Compare(a.keys[0], b.keys[0]) })
}

// publish copies the answers and errors of shares into the stage.
func publish(stage []store.Op, shares ...*share) (err error) {
	for _, s := range shares {
		for i, place := range s.places {
			if stage[place] = s.ops[i]; s.err != nil {
				stage[place].Err, err = s.err, errSomeFailed
			}
		}
	}
	return err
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
