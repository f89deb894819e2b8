package decide

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// Receipt is what a decision has left open: charges that may still be refunded or
// settled, slots and markers, and what own limiters want released. It is safe for
// concurrent use, and a nil Receipt has nothing.
type Receipt struct {
	engine *Engine
	ctx    context.Context
	// origin is nil if nobody is told of changes.
	origin *Origin
	// estimates are the policies with settle that were listed, charged or not.
	estimates []*rules.Policy
	// response is the rejection that an own limiter wants sent.
	response http.Handler

	mu      sync.Mutex
	charges []*charge
	holds   []hold
	done    []func()
	// These spare the usual receipt two allocations.
	chargeSpace [2]*charge
	holdSpace   [1]hold
}

// Part is something that a receipt can release.
type Part uint8

// The parts.
const (
	Slots    Part = 1 << iota
	Markers       // after which the charges count as final, though they can still change
	Limiters      // the Done of own limiters
	All      = Slots | Markers | Limiters
)

// keepOpen puts on the receipt what a call holds, and those of its charges that
// may have to change.
func keepOpen(d *Decision, c *Client, limits []rules.Binding, call *call) {
	// Any charge of a Take may be cancelled. In memory, its check is enough for that.
	taken := c.Mode == Taking || c.Mode == Waiting
	all := taken && (d.engine.store.Memory == nil || call.failed || call.holds || d.engine.observer.Settlement != nil)
	for i := range limits {
		if p := limits[i].Policy; p.Spec.Settle {
			r := d.openReceipt(c.Context)
			r.estimates, all = append(r.estimates, p), all || taken
		} else if p.Limiter != nil {
			all = true
		}
	}
	for i := range call.ops {
		p := call.checks[i].Tier.Policy
		forNow := provisional(c, p) && d.engine.mounts.AfterAuth.Load()
		if all || p.Concurrent || forNow || p.Open && !taken {
			d.openReceipt(c.Context).add(call, i, d.Stage()+i, forNow)
		}
	}
	if d.receipt != nil {
		d.receipt.complete(c, call)
	}
}

// complete follows the last add.
func (r *Receipt) complete(c *Client, call *call) {
	if o := &r.engine.observer; o.Settlement != nil || o.Threshold != nil {
		origin := c.origin()
		r.origin = &origin
	}
	if len(call.ops) > call.firstMarker {
		r.expireMarkers(call)
	}
}

// add puts one op of a call that has passed on the receipt.
func (r *Receipt) add(call *call, i, index int, provisional bool) {
	if ch := &call.checks[i]; call.isHeld(i) && ch.state == admitted {
		r.addHold(call.holdAt(i))
	} else if i < call.policies {
		r.addCharge(ch, &call.ops[i], index, provisional)
	}
}

func (r *Receipt) addHold(h hold) {
	if r.holds == nil {
		r.holds = r.holdSpace[:0]
	}
	r.holds = append(r.holds, h)
}

// Response returns the rejection that an own limiter wants sent, or nil.
func (r *Receipt) Response() http.Handler {
	if r == nil {
		return nil
	}
	return r.response
}

// HasEstimates reports whether Settle has anything to find.
func (r *Receipt) HasEstimates() bool { return r != nil && len(r.estimates) > 0 }

// NeedsStatus reports whether RefundByStatus has anything to do.
func (r *Receipt) NeedsStatus() bool {
	return r != nil && slices.ContainsFunc(r.charges, func(ch *charge) bool { return len(ch.tier.Policy.Spec.CountStatus) > 0 })
}

// Holds reports whether Release has slots or markers of these parts to free.
func (r *Receipt) Holds(parts Part) bool {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.holds, func(h hold) bool { return h.part()&parts != 0 })
}

// RefundByStatus returns the charges that a response with this status does not keep.
func (r *Receipt) RefundByStatus(status int) {
	r.refund(func(ch *charge) bool { return !ch.tier.Policy.Counts(status) })
}

// RefundEstimates is for a request whose handler will never run.
func (r *Receipt) RefundEstimates() {
	r.refund(func(ch *charge) bool { return ch.tier.Policy.Spec.Settle && !ch.settled })
}

// Withdraw refunds what these policies were charged by address, so that they can
// be charged by identity, and notes that in the request's decision.
func (r *Receipt) Withdraw(limits []rules.Binding, d *Decision) {
	listed := func(p *rules.Policy) bool {
		return slices.ContainsFunc(limits, func(b rules.Binding) bool { return b.Policy == p })
	}
	r.refund(func(ch *charge) bool { return ch.provisional && listed(ch.tier.Policy) })
	r.free(func(h hold) bool { return listed(h.tier.Policy) })
	for i := range d.Len() {
		if ch := d.At(i); listed(ch.Tier.Policy) {
			ch.state = withdrawn
		}
	}
}

// Cancel gives everything back.
func (r *Receipt) Cancel() error {
	defer r.Release(All)
	return r.adjust(0, true, func(*charge) bool { return true })
}

// Release frees some parts, once.
func (r *Receipt) Release(parts Part) {
	if r == nil {
		return
	}
	r.free(func(h hold) bool { return h.part()&parts != 0 })
	if parts&Limiters == 0 {
		return
	}
	r.mu.Lock()
	done := r.done
	r.done = nil
	r.mu.Unlock()
	for _, release := range done {
		defer release() // each runs, even if another panics
	}
}

func (r *Receipt) free(match func(hold) bool) {
	var space [2]hold
	freed := space[:0]
	r.mu.Lock()
	r.holds = slices.DeleteFunc(r.holds, func(h hold) bool {
		matches := match(h)
		if matches {
			freed = append(freed, h)
		}
		return matches
	})
	r.mu.Unlock()
	for i := range freed {
		freed[i].free(r.ctx, r.engine)
	}
}

// Settle brings the estimates on some receipts, or those named, to a new total.
// Naming what is on none of them is an error, and changes nothing.
func Settle(receipts []*Receipt, total int64, names []string) (err error) {
	if total < 0 || total > rate.MaxLimit {
		return fmt.Errorf("ratelimit: cannot settle a cost of %d; use 0 to 10^12", total)
	}
	var listed []string
	for _, r := range receipts {
		for i := 0; r != nil && i < len(r.estimates); i++ {
			listed = append(listed, r.estimates[i].Name)
		}
	}
	const fix = "name a policy that has settle: true, and list it for this route or in this Take"
	for _, name := range names {
		if !slices.Contains(listed, name) {
			return fmt.Errorf("ratelimit: cannot settle %q, which has charged no estimate here; %s", name, fix)
		}
	}
	if len(listed) == 0 {
		return errors.New("ratelimit: there is nothing to settle, as no policy has charged an estimate here; " + fix)
	}
	for _, r := range receipts {
		err = errors.Join(err, r.adjust(total, false, func(ch *charge) bool {
			matches := ch.tier.Policy.Spec.Settle && (len(names) == 0 || slices.Contains(names, ch.tier.Policy.Name))
			ch.settled = ch.settled || matches
			return matches
		}))
	}
	if err != nil {
		return fmt.Errorf("ratelimit: settling: %w", err)
	}
	return nil
}
