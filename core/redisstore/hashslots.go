package redisstore

import (
	"cmp"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/counting/guard"
	"github.com/ratelimit/ratelimit/core/internal/storing/remote"
	"github.com/ratelimit/ratelimit/core/store"
)

// On a Cluster, one script call can cover the keys of one hash slot only. A stage
// with keys in several is split into parts, and has to be made all or nothing by us.
//
// It reads the parts first, so that a request which does not fit charges none that
// others need. If all have room it charges them. A request that loses a race
// between those two trips has its charges refunded.

// part is the ops of a stage that have one hash tag, and so one hash slot.
type part struct {
	keys []string
	ops  []store.Op
	// indexes are those of the ops in the stage.
	indexes []int
	breadth store.Breadth
	verb    store.Verb
}

// failed goes by the first op, as a part's ops fail together.
func (p *part) failed() bool { return p.ops[0].Err != nil }

// acrossHashSlots applies a verb that no one script call can cover. It reports
// whether it charged something that it then had to refund.
func (t *trips) acrossHashSlots(verb store.Verb, keys []string, stage []store.Op) (refunded bool) {
	parts := split(keys, stage)
	if verb != store.Take {
		setVerb(parts, verb)
		t.together(parts)
		publish(stage, parts)
		return false
	}

	setVerb(parts, store.Peek)
	charged := 0
	if t.mayChargeWhileReading(parts) {
		parts[0].verb = store.Take
		charged = 1
	}
	t.together(parts)
	answered := publish(stage, parts)
	if answered && !guard.Rejects(stage) {
		return t.chargeRest(parts, charged, stage)
	}

	t.usedUp.note(parts[1:], time.Now())
	refunded = t.refund(parts[:charged], stage)
	if answered {
		t.penalise(parts[charged:], stage)
	}
	return refunded
}

// mayChargeWhileReading reports whether the narrowest part can be charged in the
// first trip. If that has to be refunded it harms nobody else: whoever shares its
// key shares the wider ones too.
func (t *trips) mayChargeWhileReading(parts []*part) bool {
	narrowest := parts[0]
	return narrowest.breadth < parts[1].breadth && narrowest.refundable() && !t.usedUp.has(parts[1:], time.Now())
}

// chargeRest charges the parts after the first few. Those near their limits go one
// after another, so that two requests cannot each take the last unit that the other needs.
func (t *trips) chargeRest(parts []*part, charged int, stage []store.Op) (refunded bool) {
	for charged < len(parts) {
		next := beforeSecondTight(parts[charged:])
		setVerb(next, store.Take)
		t.together(next)
		charged += len(next)
		if answered := publish(stage, next); !answered || guard.Rejects(stage) {
			return t.refund(parts[:charged], stage)
		}
	}
	return false
}

// beforeSecondTight returns the leading parts, of which at most one is tight.
func beforeSecondTight(parts []*part) []*part {
	tight := 0
	for i, p := range parts {
		if p.tight() {
			tight++
		}
		if tight == 2 {
			return parts[:i]
		}
	}
	return parts
}

// tight reports whether parallel requests might use the part up.
func (p *part) tight() bool {
	return slices.ContainsFunc(p.ops, func(op store.Op) bool {
		canReject := !op.Shadow && !op.Rule.Soft
		return canReject && op.Outcome.Remaining < store.MaxOps*op.Cost
	})
}

func (p *part) refundable() bool {
	return !slices.ContainsFunc(p.ops, func(op store.Op) bool { return op.Rule.Algorithm.Adjust == nil })
}

func setVerb(parts []*part, verb store.Verb) {
	for _, p := range parts {
		p.verb = verb
	}
}

// penalise writes the penalties that reading left out. If one fails, a window is
// only not stretched, so the error is ignored.
func (t *trips) penalise(parts []*part, stage []store.Op) {
	parts = slices.DeleteFunc(parts, func(p *part) bool { return !remote.Penalises(p.ops) })
	setVerb(parts, refuse)
	t.together(parts)
	for _, p := range parts {
		for i, index := range p.indexes {
			if !p.failed() && !p.ops[i].Outcome.Allowed { // one that fits by now was not charged, and must not admit
				stage[index] = p.ops[i]
			}
		}
	}
}

// refund takes back the parts that were charged, and reports whether there were any.
// Where a refund fails, so does the op, and the engine makes up for it later.
func (t *trips) refund(parts []*part, stage []store.Op) bool {
	var charged []*part
	for _, p := range parts {
		if !p.failed() && !guard.Rejects(p.ops) && p.refundable() {
			charged = append(charged, p)
			p.reverse()
		}
	}
	t.together(charged)
	for _, p := range charged {
		for i, index := range p.indexes {
			switch op := &stage[index]; {
			case !op.Outcome.Allowed: // a shadow that was not charged
			case p.failed():
				op.Err = stillCharged(op.Outcome.Stamp, p.ops[i].Err)
			default:
				op.Outcome = p.ops[i].Outcome
			}
		}
	}
	return len(charged) > 0
}

// reverse turns a part that was charged into its refund.
func (p *part) reverse() {
	p.verb = store.Adjust
	for i := range p.ops {
		op := &p.ops[i]
		op.Stamp = op.Outcome.Stamp
		op.Cost = -op.Cost
		if !op.Outcome.Allowed {
			op.Cost = 0 // a shadow that did not fit
		}
	}
}

// split returns a stage's parts, from the narrowest, and in the same order in every process.
func split(keys []string, ops []store.Op) []*part {
	byTag := map[string]*part{}
	for i, key := range keys {
		p := byTag[tagOf(key)]
		if p == nil {
			p = &part{}
			byTag[tagOf(key)] = p
		}
		p.keys = append(p.keys, key)
		p.ops = append(p.ops, ops[i])
		p.indexes = append(p.indexes, i)
		if ops[i].Policy != nil {
			p.breadth = max(p.breadth, ops[i].Policy.Breadth)
		}
	}
	return slices.SortedFunc(maps.Values(byTag), func(a, b *part) int {
		return cmp.Or(cmp.Compare(a.breadth, b.breadth), cmp.Compare(a.keys[0], b.keys[0]))
	})
}

// publish copies the parts' ops into the stage, and reports whether all have an answer.
func publish(stage []store.Op, parts []*part) (answered bool) {
	for _, p := range parts {
		for i, index := range p.indexes {
			stage[index] = p.ops[i]
		}
	}
	return !slices.ContainsFunc(parts, (*part).failed)
}

// usedUp remembers for a second which hash tags have rejected a request. Reading
// first is the shorter way to another rejection.
type usedUp [1024]atomic.Int64

func (u *usedUp) of(p *part) *atomic.Int64 {
	return &u[crc32.ChecksumIEEE([]byte(tagOf(p.keys[0])))%uint32(len(u))]
}

func (u *usedUp) note(parts []*part, now time.Time) {
	for _, p := range parts {
		if p.failed() || guard.Rejects(p.ops) {
			u.of(p).Store(now.UnixMilli())
		}
	}
}

func (u *usedUp) has(parts []*part, now time.Time) bool {
	return slices.ContainsFunc(parts, func(p *part) bool { return now.UnixMilli()-u.of(p).Load() < 1000 })
}
