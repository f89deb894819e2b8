package decide

import (
	"github.com/ratelimit/ratelimit/core/internal/counting"
	"github.com/ratelimit/ratelimit/core/internal/counting/ban"
	"github.com/ratelimit/ratelimit/core/store"
)

// A policy's bans are a counter beside its own, and both are asked in one call. During
// a ban that counter rejects, so nothing is charged. Starting a ban takes a second
// call, as only the first one's answers show whether the client has done wrong.

// BanOp returns the op that has the bans of the limit's key.
func (l *Limit) BanOp() *counting.Op {
	op, tier := &l.Op, l.Tier
	bans := &tier.Policy.Bans
	return &counting.Op{OnFailure: op.OnFailure, BanOf: op, Op: store.Op{
		Counter:    op.Counter ^ tier.Counter ^ bans.ID, // the same on every plan
		Key:        op.Key,
		Policy:     bans,
		Rule:       ban.Rule,
		Cost:       1,
		Shadow:     op.Shadow,
		Refundable: op.Refundable,
	}}
}

// readBan rejects a check whose key is banned, until both the ban and the window are over.
func (ch *Check) readBan(op *counting.Op) {
	if !op.Answered() || op.Outcome.Wait == 0 || ch.NeverFits() {
		return
	}
	if ch.verdict != rejected || ch.Pending {
		ch.Wait = 0
	}
	ch.Wait = max(ch.Wait, op.Outcome.Wait)
	ch.verdict = rejected
	ch.Source = sourceOf(op)
	ch.Banned = true
	ch.Pending = false
}

// startBans bans the key of each limit that the request has breached.
func (s *stage) startBans() {
	if s.req.Peek || s.req.Patience == UntilDeadline { // a caller that offers to wait has done no wrong
		return
	}
	for i := range s.limits {
		if l := &s.limits[i]; l.ban != nil && l.breached() {
			s.startBan(l)
		}
	}
}

// breached reports whether the limit's own counter has rejected the request for good,
// and the ban is armed. Package ban says when it is.
func (l *Limit) breached() bool {
	byItsCounter := l.verdict == rejected && !l.Banned && l.Source != FromEngine
	forGood := !l.Pending && !l.fitsIfLapsedChargesComeBack()
	return byItsCounter && forGood && l.ban.Answered() && ban.Armed(&l.ban.Outcome, l.ban.Now)
}

func (s *stage) startBan(l *Limit) {
	lengths := l.Tier.Policy.Spec.Ban
	earlierBans := int(ban.InARow(&l.ban.Outcome, l.ban.Now))
	length := lengths[min(earlierBans, len(lengths)-1)].Microseconds()

	start := s.counters.ChargeOf(l.ban).Change(length)
	start.Rule = ban.StartRule(l.Wait)
	if s.counters.Adjust(s.req.Context, []*counting.Op{start}) != nil {
		return // the engine is closed, and the request is rejected all the same
	}
	l.readBan(start)
	l.StartedBan = start.Outcome.Wait == length
}
