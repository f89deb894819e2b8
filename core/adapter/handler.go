package adapter

import (
	"context"
	"net/netip"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/message"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/opaque"
)

// This file has what a handler can ask of its request's state. ctx is the request's.

// Settle reports a request's real cost to its policies with settle, or to those
// named. It may be called again with a new total, and after the client has left.
func Settle(ctx context.Context, cost int64, policies ...string) error {
	var receipts []*decide.Receipt
	for s := range stateIn(ctx).perEngine() {
		if s.engine.Rules().Unlimited {
			return nil
		}
		receipts = s.appendReceipts(receipts)
	}
	return decide.Settle(ctx, receipts, cost, policies)
}

// Overage returns the soft quotas whose settled use was above the limit when the request was
// admitted. Their Used leaves out open charges.
func Overage(ctx context.Context) (over []core.Quota) {
	for s := range stateIn(ctx).perEngine() {
		for _, ch := range s.appendChecks(nil) {
			if ch.Overage() {
				q := ch.Quota()
				q.Used = ch.Settled()
				over = append(over, q)
			}
		}
	}
	return over
}

// ClientIP returns the address that the engine counts the request under, or the
// zero value if it has none.
func ClientIP(engine *core.Engine, m api.Message) netip.Addr {
	e := opaque.Engine(engine)
	if s := stateIn(m.Context()).of(e); s != nil {
		if addr, known := s.address(); known {
			return addr
		}
	}
	addr, _, _ := message.Address(m, e.Rules(), e.Log) // the middleware answers a failure with a 500
	return addr
}

// AddEarlier adds to a handler's own rejection what the request has used up on its
// way, as the wait has to cover that too. A middleware's rejection has it already.
func AddEarlier(ctx context.Context, d *core.Decision) {
	result := opaque.Result(d)
	own := result.Len()
	if result.HasEarlier || own == 0 {
		return
	}
	addEarlier(result, stateIn(ctx), nil)
	if result.Len() > own {
		d.RetryAfter = max(d.RetryAfter, result.RetryAfter()) // the handler may have lengthened it
	}
}

// addEarlier adds the checks of every engine but one.
func addEarlier(result *decide.Result, inContext *state, except *engine.Engine) {
	for s := range inContext.perEngine() {
		if s.engine != except {
			result.Prepend(s.appendChecks(nil), s.currentRules() == result.Rules)
		}
	}
	result.HasEarlier = true
}
