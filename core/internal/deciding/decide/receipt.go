package decide

import (
	"slices"
	"sync"

	"github.com/jonboulle/clockwork"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Receipt is what a decision has left open: charges that may still be settled or
// refunded (settle.go), and what the request holds until it ends (release.go).
//
// It notes each change before it makes it, so nothing is given back twice, however
// many copies of the decision ask. It is safe for concurrent use, and a nil Receipt
// has nothing on it.
type Receipt struct {
	books *Books
	// origin says whose request it was, if anybody observes changes.
	origin *api.Event

	mu sync.Mutex
	// entries only grows, so an index stays valid.
	entries []entry
	// stopWatching, if not nil, undoes ReleaseWith.
	stopWatching func() bool
}

// Kind is what an entry of a receipt is. Kinds can be joined by |.
type Kind uint8

// The kinds that a request holds.
const (
	Slots       Kind = 1 << iota // a slot of a concurrent policy
	OpenCharges                  // the note to other requests that a charge may come back
	Callbacks                    // an own limiter's Done

	units  // a charge under a rate
	listed // a policy with settle that has charged nothing, but may still be named to Settle

	AllHeld = Slots | OpenCharges | Callbacks
)

// entry is one item of a receipt.
type entry struct {
	tier   *rules.Tier
	charge counting.Charge
	// total is all the units that were charged. inWindow is the part of them in the
	// window of charge.Stamp, and only that can come back.
	total, inWindow int64
	// asked is the latest total that the caller asked for.
	asked int64
	// used is all that the counter had at the latest answer.
	used int64
	// skew is, for an open charge, how far the store's clock was ahead of the engine's.
	skew int64
	// callback is that of an entry of Callbacks.
	callback func()
	// timer, if not nil, closes an open charge that has been open for too long.
	timer clockwork.Timer

	kind Kind
	// provisional says that the charge was by address, for want of an identity.
	provisional bool
	settled     bool
	// closed says that it has been refunded or released for good.
	closed bool
}

// entryOf returns the entry for what a policy's counter has admitted.
func entryOf(tier *rules.Tier, charge counting.Charge, cost int64) entry {
	kind := units
	if tier.Policy.Kind == rules.Slots {
		kind = Slots
	}
	return entry{kind: kind, tier: tier, charge: charge, total: cost, inWindow: cost, asked: cost}
}

// newReceipt allocates a receipt together with room for one policy's entries.
func newReceipt(b *Books, first entry) *Receipt {
	if first.kind == units && first.tier.Policy.Open() {
		room := new(struct {
			receipt Receipt
			entries [2]entry
		})
		return room.receipt.start(b, room.entries[:1], first)
	}
	room := new(struct {
		receipt Receipt
		entries [1]entry
	})
	return room.receipt.start(b, room.entries[:1], first)
}

func (r *Receipt) start(b *Books, room []entry, first entry) *Receipt {
	r.books = b
	r.entries = room
	r.entries[0] = first
	return r
}

func (r *Receipt) add(e entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(r.entries, e)
}

func (r *Receipt) len() int {
	if r == nil {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.entries)
}

// find returns the tier of the first entry that matches.
func (r *Receipt) find(match func(*entry) bool) (_ *rules.Tier, found bool) {
	if r == nil {
		return nil, false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.entries {
		if e := &r.entries[i]; match(e) {
			return e.tier, true
		}
	}
	return nil, false
}

// Holds reports whether Release has anything of these kinds to free.
func (r *Receipt) Holds(kinds Kind) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds(kinds)
}

// holds is Holds under the lock.
func (r *Receipt) holds(kinds Kind) bool {
	for i := range r.entries {
		if e := &r.entries[i]; !e.closed && e.kind&kinds != 0 {
			return true
		}
	}
	return false
}

// HasEstimates reports whether Settle has anything to find.
func (r *Receipt) HasEstimates() bool { return r.canSettle() }

// canSettle reports whether the receipt has a policy with settle by one of these names, or
// without names any such policy. It makes no difference whether its charge has been refunded.
func (r *Receipt) canSettle(names ...string) bool {
	_, found := r.find(func(e *entry) bool {
		return e.kind&(units|listed) != 0 && e.tier.Policy.Spec.Settle && e.named(names)
	})
	return found
}

// NeedsStatus reports whether RefundByStatus or WarnOfUnsettled has anything to do.
func (r *Receipt) NeedsStatus() bool {
	_, found := r.find(func(e *entry) bool {
		return e.isStandingCharge() && len(e.tier.Policy.Spec.CountStatus) > 0 || e.wasNeverSettled()
	})
	return found
}

// isStandingCharge reports whether an entry is a charge that has not been refunded.
func (e *entry) isStandingCharge() bool { return e.kind == units && !e.closed }

// named reports whether an entry's policy is among the names, or there are none.
func (e *entry) named(names []string) bool {
	return len(names) == 0 || slices.Contains(names, e.tier.Policy.Name)
}
