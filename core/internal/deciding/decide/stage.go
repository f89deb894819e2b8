package decide

import (
	"cmp"
	"sync"

	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// stage is the limits of one call of Decide, from their terms to the result.
type stage struct {
	*Decider
	req    Request
	limits []limit
	// opens has room for the op of each limit's open charges.
	opens []counting.Op

	// firstAt and firstSource are those of the request's first check, if an earlier stage has made one.
	firstAt     int64
	firstSource Source

	// keys has the bytes of the limits' keys, and ops is what flatten returns.
	keys []byte
	ops  []*counting.Op
}

// stages are scratch space. What outlasts a call of Decide is copied out of them.
var stages = sync.Pool{New: func() any { return new(stage) }}

func newStage(d *Decider, req *Request) *stage {
	s, _ := stages.Get().(*stage)
	s.Decider = d
	s.req = *req
	return s
}

func (s *stage) recycle() {
	*s = stage{limits: s.limits[:0], opens: s.opens, keys: s.keys[:0], ops: s.ops[:0]}
	stages.Put(s)
}

// flatten returns the ops of all the limits, for one call to the counters.
func (s *stage) flatten() []*counting.Op {
	s.ops = s.ops[:0]
	for i := range s.limits {
		if l := &s.limits[i]; !l.Tier.Policy.SafetyNet { // that has its answer already
			s.ops = l.appendOps(s.ops)
		}
	}
	return s.ops
}

// count charges all the limits or none, and gives each its answer. With peek, or if
// the stage cannot pass whatever the counters say, it only reads them.
func (s *stage) count(peek bool) (err error) {
	if peek || s.cannotPass() {
		err = s.Counters.Peek(s.req.Context, s.flatten())
	} else {
		err = s.Counters.Take(s.req.Context, s.flatten())
	}
	if err != nil {
		return err
	}
	for i := range s.limits {
		if l := &s.limits[i]; !l.Tier.Policy.SafetyNet {
			l.readAnswers()
		}
	}
	return nil
}

// cannotPass reports whether a cost is above its whole quota, or a safety net is used up.
func (s *stage) cannotPass() bool {
	for i := range s.limits {
		l := &s.limits[i]
		usedUpNet := l.Tier.Policy.SafetyNet // a net joins the stage only once it is used up
		if usedUpNet || l.NeverFits() && l.Violated() {
			return true
		}
	}
	return false
}

// passed reports whether no limit stands in the request's way.
func (s *stage) passed() bool {
	for i := range s.limits {
		if l := &s.limits[i]; l.Violated() || l.verdict == unavailable {
			return false
		}
	}
	return true
}

// conclude makes the result of the counters' answers, and of the own limiters'.
func (s *stage) conclude(bindings []rules.Binding, result *Result) error {
	s.startBans()
	for i := range s.limits {
		result.add(&s.limits[i].Check)
	}
	if s.req.Peek {
		return nil
	}
	if !result.Allows() {
		s.sendNotices(false)
		return nil
	}
	firstEntry := result.Receipt.len()
	s.writeReceipt(bindings, result)
	err := s.askLimiters(bindings, result)
	if err != nil || !result.Allows() {
		result.Receipt.undo(s.req.Context, func(i int, _ *entry) bool { return i >= firstEntry })
		return err
	}
	s.sendNotices(true)
	return nil
}

// writeReceipt notes all that the request holds, and each charge that may have to change.
func (s *stage) writeReceipt(bindings []rules.Binding, result *Result) {
	limiterMayReject := false
	for i := range bindings {
		limiterMayReject = limiterMayReject || bindings[i].Policy.Limiter != nil
	}
	for i := range s.limits {
		l := &s.limits[i]
		if limiterMayReject || needsReceipt(&s.req, l.Tier.Policy) {
			s.keepLimit(l, result)
		}
	}
	for i := range bindings {
		if p := bindings[i].Policy; p.Spec.Settle && !result.Receipt.canSettle(p.Name) {
			s.keep(&s.req, result, entry{kind: listed, tier: p.Base})
		}
	}
}

// needsReceipt reports whether a policy's charge may change, or is held.
func needsReceipt(req *Request, p *rules.Policy) bool {
	return req.MayCancel || p.Open || p.Concurrent || req.provisional(p)
}

// keepLimit puts on the receipt what a limit of a stage that passed has been charged.
func (s *stage) keepLimit(l *limit, result *Result) {
	isOpen := l.open != nil && l.open.Answered() && l.open.Cost > 0
	if l.verdict == admitted && l.op.Answered() {
		e := entryOf(l.Tier, s.Counters.ChargeOf(&l.op), l.op.Cost)
		e.used = l.Used()
		if isOpen {
			e.skew = l.Now - s.Now()
		} else {
			e.charge.FinalSince = s.Counters.MomentAt(l.Now)
		}
		s.keep(&s.req, result, e)
	}
	if isOpen {
		s.keep(&s.req, result, entry{kind: OpenCharges, tier: l.Tier, charge: s.Counters.ChargeOf(l.open), total: l.open.Cost})
		s.closeOnceFinal(l, result.Receipt)
	}
}

// closeOnceFinal has the open charge that was kept last closed when no refund can reach it any more.
func (s *stage) closeOnceFinal(l *limit, receipt *Receipt) {
	wait := l.refundableFor()
	if !s.req.ReportsStatus { // no middleware sees it to its end
		wait = min(cmp.Or(wait, maxOpen), maxOpen)
	}
	if wait > 0 {
		receipt.closeLastIn(wait)
	}
}
