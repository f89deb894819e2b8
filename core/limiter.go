package core

import (
	"net/http"
	"time"

	"github.com/ratelimit/ratelimit/core/internal/rate"
)

// Limiter is an application's own limiter. Put it in Config.Limiters and name it
// in any list. It is asked after the stage's stored policies have admitted the
// request; if it rejects, they are refunded.
type Limiter interface {
	// Decide answers for one request. An error is a bug: the request gets a 500.
	Decide(r Request) (Verdict, error)
}

// LimiterFunc is a function as a Limiter.
type LimiterFunc func(Request) (Verdict, error)

// Decide calls the function.
func (fn LimiterFunc) Decide(r Request) (Verdict, error) { return fn(r) }

// Verdict is an own limiter's answer. The zero value admits and shows nothing.
type Verdict struct {
	Rejected bool
	// Limit and Remaining go into the headers if Limit is above zero.
	Limit, Remaining int64
	// RetryAfter is the wait after a rejection, if the limiter knows it.
	RetryAfter time.Duration
	// XRateLimit sends X-RateLimit-Limit and -Remaining in every mode but none,
	// for clients that already read them.
	XRateLimit bool
	// Response, if set, writes the status and body of a rejection.
	Response http.Handler
	// Done, if set, is called once when the request ends.
	Done func()
}

// askLimiters asks the list's own limiters in order, until one rejects or fails.
func (f *flow) askLimiters(list []binding) (err error) {
	d := &f.decision
	for i := 0; i < len(list) && err == nil && d.allows(); i++ {
		if b := &list[i]; b.policy.limiter != nil && !f.skips(b.policy) {
			if err = f.askLimiter(b); err != nil && f.forgiven(b.policy, err) {
				err = nil
			}
		}
	}
	if err != nil || !d.allows() {
		f.refund(func(h *hold) bool { return h.check >= d.stage })
	}
	return err
}

func (f *flow) askLimiter(b *binding) error {
	p := b.policy
	v, err := callFunc(p, "Decide", p.limiter.Decide, f.request(b))
	if v.Done != nil {
		f.end().done = append(f.end().done, v.Done)
	}
	if err != nil {
		return err
	}
	ch := f.decision.push()
	ch.tier, ch.source, ch.now = &tier{policy: p}, fromLimiter, f.engine.now()
	ch.tier.rule.Limit, ch.remaining = min(max(v.Limit, 0), maxHeaderNumber), min(max(v.Remaining, 0), maxHeaderNumber)
	if v.XRateLimit {
		ch.source = fromOldLimiter
	}
	if v.Limit > 0 || v.XRateLimit {
		ch.tier.describe()
	}
	if v.Rejected {
		ch.state = rejected
		if v.RetryAfter > 0 {
			ch.wait = max(min(v.RetryAfter, 100*rate.MaxInterval).Microseconds(), 1)
		}
		if !p.shadow {
			f.decision.response = v.Response
		}
	}
	f.decision.conclude()
	return nil
}
