package redisstore

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ratelimit/ratelimit/core/store"
)

// share is the ops of a stage that have one hash tag, and so one slot.
type share struct {
	keys []string
	ops  []store.Op
	// places are the ops' indexes in the stage.
	places []int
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

// publish copies the share's answers into the stage.
func (s *share) publish(stage []store.Op) {
	for i, place := range s.places {
		stage[place] = s.ops[i]
	}
}

func spansSlots(keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return tagOf(key) != tagOf(keys[0]) })
}

func rejects(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return !op.Outcome.Allowed && !op.Shadow })
}

func penalises(ops []store.Op) bool {
	return slices.ContainsFunc(ops, func(op store.Op) bool { return op.Outcome.Write })
}

// acrossSlots applies a verb that no one script call can cover. A Take reads all
// shares first, so that a request which does not fit charges none.
func (c *counters) acrossSlots(verb store.Verb, keys []string, stage []store.Op) error {
	shares, first := split(keys, stage), verb
	if verb == store.Take {
		first = store.Peek
	}
	if err := c.together(first, shares); err != nil {
		return err
	}
	for _, s := range shares {
		s.publish(stage)
	}
	switch {
	case verb != store.Take:
		return nil
	case rejects(stage):
		return c.penalise(shares, stage)
	default:
		return c.chargeInTurn(shares, stage)
	}
}

func (c *counters) together(verb store.Verb, shares []*share) (err error) {
	tickets := make([]ticket, len(shares))
	for i, s := range shares {
		if tickets[i], err = c.lane.submit(verb, s.keys, s.ops); err != nil {
			return err
		}
	}
	for i, s := range shares {
		err = cmp.Or(err, tickets[i].wait(s.ops))
	}
	return err
}

// penalise writes the penalties that reading left out.
func (c *counters) penalise(shares []*share, stage []store.Op) error {
	shares = slices.DeleteFunc(shares, func(s *share) bool { return !penalises(s.ops) })
	if err := c.together(refuse, shares); err != nil {
		return err
	}
	for _, s := range shares {
		for i, place := range s.places {
			if !s.ops[i].Outcome.Allowed { // one that fits by now was not charged, and must not admit
				stage[place] = s.ops[i]
			}
		}
	}
	return nil
}

// chargeInTurn goes in one order, so that two requests cannot each take the last
// unit that the other needs. A request that loses a race is refunded.
func (c *counters) chargeInTurn(shares []*share, stage []store.Op) error {
	for i, s := range shares {
		if err := c.lane.do(store.Take, s.keys, s.ops); err != nil || rejects(s.ops) {
			s.publish(stage)
			c.refund(shares[:i])
			return err
		}
	}
	for _, s := range shares {
		s.publish(stage)
	}
	return nil
}

func (c *counters) refund(shares []*share) {
	for _, s := range shares {
		for i := range s.ops {
			op := &s.ops[i]
			if op.Cost, op.Stamp = -op.Cost, op.Outcome.Stamp; !op.Outcome.Allowed {
				op.Cost = 0 // a shadow that did not fit
			}
		}
	}
	_ = c.together(store.Adjust, shares) // a refund that is lost admits nothing
	c.rejections.forget()
}
