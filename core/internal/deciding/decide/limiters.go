package decide

import (
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// maxHeaderNumber is the largest integer of RFC 9651.
const maxHeaderNumber = 999_999_999_999_999

// askLimiters asks the application's own limiters in order, until one rejects or fails.
func askLimiters(s *stage, result *Result, books *Books) error {
	for i := 0; i < len(s.bindings) && result.Allows(); i++ {
		b := &s.bindings[i]
		if b.Policy.Kind != rules.OwnLimiter || skips(&s.req, b.Policy, result) {
			continue
		}
		if err := askLimiter(&s.req, b, result, books); err != nil && !forgives(books.log, b.Policy, err) {
			return err
		}
	}
	return nil
}

func askLimiter(req *Request, b *rules.Binding, result *Result, books *Books) error {
	p := b.Policy
	v, err := callPolicy(p, "Decide", p.Limiter.Decide, req.forApplication(b))
	if v.Done != nil {
		books.keep(req, result, entry{kind: Callbacks, callback: v.Done})
	}
	if err != nil {
		return err
	}
	check := Check{Tier: tierOfVerdict(p, &v), Free: fitForHeader(v.Remaining), Now: books.now(), Source: FromEngine}
	if v.Rejected {
		check.verdict = rejected
		if v.RetryAfter > 0 {
			check.Wait = max(min(v.RetryAfter, 100*rate.MaxInterval).Microseconds(), 1)
		}
		if !p.Shadow {
			result.Response = v.Response
		}
	}
	result.add(&check)
	return nil
}

// tierOfVerdict returns the limit that a limiter has stated. One that states none
// has no text, and so stays out of the headers.
func tierOfVerdict(p *rules.Policy, v *api.Verdict) *rules.Tier {
	tier := &rules.Tier{Policy: p}
	tier.Rule.Limit = fitForHeader(v.Limit)
	if v.Limit > 0 || v.XRateLimit {
		tier.Text = rules.Describe(tier)
		tier.Text.AlwaysXRateLimit = v.XRateLimit
	}
	return tier
}

func fitForHeader(n int64) int64 { return min(max(n, 0), maxHeaderNumber) }
