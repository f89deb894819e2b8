package adapter

import (
	"net/http"
	"net/netip"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/fromhttp"
)

// Settle reports a request's real cost to its policies with settle, or to those
// named. It may be called again with a new total, and after the client has left.
func Settle(r *http.Request, cost int64, policies ...string) error {
	var all []*decide.Receipt
	for _, c := range carrierOf(r.Context()).latest() {
		if c.engine.Rules().Unlimited {
			return nil
		}
		receipts, _ := c.state.open(false)
		all = append(all, receipts...)
	}
	return decide.Settle(all, cost, policies)
}

// ClientIP returns the address that the engine counts the request under, or the
// zero value if it has none.
func ClientIP(engine *core.Engine, r *http.Request) netip.Addr {
	e := (*decide.Engine)(engine)
	var p progress
	if carrierOf(r.Context()).stateOf(e).peek(&p); !p.addressed {
		p.client = decide.Client{Rules: e.Rules(), HTTP: r}
		_ = fromhttp.Address(&p.client, e.Log()) // the middleware has answered such a request with a 500
	}
	return p.client.Addr
}

// Overage returns the soft quotas that the request was above when it was admitted.
func Overage(r *http.Request) (over []core.Quota) {
	for _, c := range carrierOf(r.Context()).latest() {
		var p progress
		c.state.peek(&p)
		for q := range core.Decision(p.decision).Quotas() {
			if q.Soft && q.Used > q.Limit {
				over = append(over, q)
			}
		}
	}
	return over
}
