package redisstore

import (
	"cmp"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/store"
)

// This file has the stages whose keys are in several slots of a Cluster.

// share is the ops of a stage that have one hash tag, and so one slot.
type share struct {
	keys []string
	ops  []store.Op
	// places are the ops' indexes in the stage.
	places  []int
	breadth store.Breadth
	verb    store.Verb
	err     error
}

// acrossSlots applies a verb that no one script call can cover. A Take reads the
// shares first, so that a request which does not fit charges none that others need.
func (t *trips) acrossSlots(verb store.Verb, keys []string, stage []store.Op) (refunded bool, err error) {
	shares, charged := split(keys, stage), 0
	for _, s := range shares {
		if s.verb = verb; verb == store.Take {
			s.verb = store.Peek
		}
	}
	// The narrowest can be charged meanwhile: whoever shares it shares the wider ones too.
	if verb == store.Take && shares[0].breadth < shares[1].breadth && shares[0].refundable() && !t.usedUp.has(shares[1:], t.began) {
		shares[0].verb, charged = store.Take, 1
	}
	t.together(shares...)
	if err = publish(stage, shares...); verb != store.Take {
		return false, err
	}
	if err != nil || rejects(stage) {
		t.usedUp.note(shares[1:], t.began)
		if refunded = t.refund(shares[:charged], stage); err == nil {
			t.penalise(shares[charged:], stage)
		}
		return refunded, err
	}
	// Those near their limits are charged in one order, so that two requests cannot each
	// take the last unit that the other needs. A request that loses a race is refunded.
	for charged < len(shares) {
		next := shares[charged:]
		if second := secondTight(next); second > 0 {
			next = next[:second]
		}
		for _, s := range next {
			s.verb = store.Take
		}
		t.together(next...)
		charged += len(next)
		if err = publish(stage, next...); err != nil || rejects(stage) {
			return t.refund(shares[:charged], stage), err
		}
	}
	return false, nil
}

// secondTight returns the index of the second share that parallel requests might use up, or 0.
func secondTight(shares []*share) int {
	tight := 0
	for i, s := range shares {
		if slices.ContainsFunc(s.ops, func(op store.Op) bool { return op.Outcome.Remaining < store.MaxOps*op.Cost && !op.Shadow }) {
			if tight++; tight == 2 {
				return i
			}
		}
	}
	return 0
}

// usedUp remembers for a second which hash tags have rejected a request. Reading
// first is the shorter way to another rejection.
type usedUp [1024]atomic.Int64

func (u *usedUp) of(s *share) *atomic.Int64 {
	return &u[crc32.ChecksumIEEE([]byte(tagOf(s.keys[0])))%uint32(len(u))]
}

func (u *usedUp) note(shares []*share, now time.Time) {
	for _, s := range shares {
		if s.err != nil || rejects(s.ops) {
			u.of(s).Store(now.UnixMilli())
		}
	}
}

func (u *usedUp) has(shares []*share, now time.Time) bool {
	return slices.ContainsFunc(shares, func(s *share) bool { return now.UnixMilli()-u.of(s).Load() < 1000 })
}

// penalise writes the penalties that reading left out. One that is lost admits nothing.
func (t *trips) penalise(shares []*share, stage []store.Op) {
	shares = slices.DeleteFunc(shares, func(s *share) bool { return !penalises(s.ops) })
	for _, s := range shares {
		s.verb = refuse
	}
	t.together(shares...)
	for _, s := range shares {
		for i, place := range s.places {
			if s.err == nil && !s.ops[i].Outcome.Allowed { // one that fits by now was not charged, and must not admit
				stage[place] = s.ops[i]
			}
		}
	}
}

func (s *share) refundable() bool {
	return !slices.ContainsFunc(s.ops, func(op store.Op) bool { return op.Rule.Algorithm.Adjust == nil })
}

// refund takes back the shares that were charged, and reports whether there were any.
func (t *trips) refund(shares []*share, stage []store.Op) bool {
	shares = slices.DeleteFunc(slices.Clone(shares), func(s *share) bool { return s.err != nil || rejects(s.ops) || !s.refundable() })
	for _, s := range shares {
		s.verb = store.Adjust
		for i := range s.ops {
			op := &s.ops[i]
			if op.Cost, op.Stamp = -op.Cost, op.Outcome.Stamp; !op.Outcome.Allowed {
				op.Cost = 0 // a shadow that did not fit
			}
		}
	}
	t.together(shares...) // a refund that is lost admits nothing
	for _, s := range shares {
		for i, place := range s.places {
			if s.err == nil && stage[place].Outcome.Allowed {
				stage[place].Outcome = s.ops[i].Outcome
			}
		}
	}
	return len(shares) > 0
}

// split returns a stage's shares, from the narrowest, and in the same order in every process.
func split(keys []string, ops []store.Op) []*share {
	byTag := map[string]*share{}
	for i, key := range keys {
		s := cmp.Or(byTag[tagOf(key)], &share{})
		s.keys, s.ops, s.places = append(s.keys, key), append(s.ops, ops[i]), append(s.places, i)
		if byTag[tagOf(key)] = s; ops[i].Policy != nil {
			s.breadth = max(s.breadth, ops[i].Policy.Breadth)
		}
	}
	return slices.SortedFunc(maps.Values(byTag), func(a, b *share) int {
		return cmp.Or(cmp.Compare(a.breadth, b.breadth), cmp.Compare(a.keys[0], b.keys[0]))
	})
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
