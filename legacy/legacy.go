// Package legacy runs a service's existing limiters on the engine, so that it can
// move to policies one route at a time.
//
// Each function returns a core.Limiter. Put it in Config.Limiters, and name it
// in any list.
package legacy

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/ratelimit/ratelimit/core"
)

// RateLimit is the old interface for a limiter.
//
// Deprecated: Use a core.Policy, or implement core.Limiter. RateLimit goes in v2.
type RateLimit interface {
	// Check counts a request. It returns nil if no limit applies to it.
	Check(r *http.Request) *Response
}

// Response is a RateLimit's answer.
type Response struct {
	Limit int
	// Remaining of zero or less rejects the request.
	Remaining int
	// RetryAfter is sent with a rejection, if it is above zero.
	RetryAfter time.Duration
	// ErrorResponse, if set, is sent in place of the standard 429.
	ErrorResponse http.Handler
}

// Adapt keeps a RateLimit's meanings, and goes on sending X-RateLimit-Limit and
// X-RateLimit-Remaining for it.
func Adapt(old RateLimit) core.Limiter {
	return core.LimiterFunc(func(r core.Request) (core.Verdict, error) {
		res := old.Check(r.HTTP)
		if res == nil {
			return core.Verdict{}, nil
		}
		return core.Verdict{
			Rejected:   res.Remaining <= 0,
			Limit:      int64(res.Limit),
			Remaining:  int64(res.Remaining),
			RetryAfter: res.RetryAfter,
			Response:   res.ErrorResponse,
			XRateLimit: true,
		}, nil
	})
}

// FromAllow adapts a limiter with one budget for everyone, such as the Limiter of
// golang.org/x/time/rate.
func FromAllow(old interface{ Allow() bool }) core.Limiter {
	return core.LimiterFunc(func(core.Request) (core.Verdict, error) {
		return core.Verdict{Rejected: !old.Allow()}, nil
	})
}

// EchoStore has the shape of Echo's middleware.RateLimiterStore.
type EchoStore interface {
	Allow(identifier string) (bool, error)
}

// FromEchoStore adapts a store of Echo's limiter. As in Echo, its answer alone
// decides, whatever the error. identify may be nil; where it gives "", the
// identifier is the client's address, and for IPv6 its /64.
func FromEchoStore(old EchoStore, identify func(core.Request) string) core.Limiter {
	return core.LimiterFunc(func(r core.Request) (core.Verdict, error) {
		var id string
		if identify != nil {
			id = identify(r)
		}
		if id == "" && r.IP.Is6() {
			id = netip.PrefixFrom(r.IP, 64).Masked().String()
		} else if id == "" {
			id = r.IP.String()
		}
		allowed, _ := old.Allow(id)
		return core.Verdict{Rejected: !allowed}, nil
	})
}
