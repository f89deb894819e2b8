package adapter

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ratelimit/ratelimit/core"
	"github.com/ratelimit/ratelimit/core/internal/decide"
	"github.com/ratelimit/ratelimit/core/internal/fromhttp"
	"github.com/ratelimit/ratelimit/core/internal/rate"
)

// Settle reports a request's real cost to its policies with settle, or to those
// named. It may be called again with a new total, and after the client has left.
func Settle(r *http.Request, cost int64, policies ...string) (err error) {
	if cost < 0 || cost > rate.MaxLimit {
		return fmt.Errorf("ratelimit: cannot settle a cost of %d; use 0 to 10^12", cost)
	}
	var settled []string
	states := carrierOf(r.Context()).latest()
	for _, c := range states {
		receipts, _ := c.state.open(false)
		for _, receipt := range receipts {
			found, failure := receipt.Settle(cost, policies)
			settled, err = append(settled, found...), errors.Join(err, failure)
		}
	}
	if err != nil {
		return fmt.Errorf("ratelimit: settling: %w", err)
	}
	for _, name := range policies {
		defined := func(c *carrier) bool { p := c.engine.Rules().Named[name]; return p != nil && p.Spec.Settle }
		if len(states) > 0 && !slices.Contains(settled, name) && !slices.ContainsFunc(states, defined) {
			return fmt.Errorf("ratelimit: cannot settle %q; name a policy that has settle: true", name)
		}
	}
	return nil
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
