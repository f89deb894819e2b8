package decide

import (
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
)

// maxHeaderNumber is the largest integer of RFC 9651.
const maxHeaderNumber = 999_999_999_999_999

// askLimiters asks the list's own limiters in order. If one rejects or fails, the
// stage's stored policies are refunded.
func askLimiters(e *Engine, c *Client, limits []rules.Binding, d *Decision) (err error) {
	for i := 0; i < len(limits) && err == nil && d.Allows(); i++ {
		if b := &limits[i]; b.Policy.Limiter != nil && !skips(c, b.Policy, d) {
			if err = askLimiter(e, c, b, d); err != nil && e.forgives(b.Policy, err) {
				err = nil
			}
		}
	}
	if stage := d.Stage(); err != nil || !d.Allows() {
		d.receipt.refund(func(ch *charge) bool { return ch.check >= stage })
	}
	return err
}

func askLimiter(e *Engine, c *Client, b *rules.Binding, d *Decision) error {
	p := b.Policy
	v, err := callPolicy(p, "Decide", p.Limiter, c.request(b))
	if v.Done != nil {
		r := d.openReceipt(c.Context)
		r.done = append(r.done, v.Done)
	}
	if err != nil {
		return err
	}
	ch := d.push()
	ch.Tier, ch.Source, ch.Now = &rules.Tier{Policy: p}, FromLimiter, e.now()
	ch.Tier.Rule.Limit, ch.Free = min(max(v.Limit, 0), maxHeaderNumber), min(max(v.Remaining, 0), maxHeaderNumber)
	if v.XRateLimit {
		ch.Source = FromOldLimiter
	}
	if v.Limit > 0 || v.XRateLimit {
		ch.Tier.Text = rules.Describe(ch.Tier)
	}
	if v.Rejected {
		if ch.state = rejected; v.RetryAfter > 0 {
			ch.Wait = max(min(v.RetryAfter, 100*rate.MaxInterval).Microseconds(), 1)
		}
		if v.Response != nil && !p.Shadow {
			d.openReceipt(c.Context).response = v.Response
		}
	}
	d.conclude()
	return nil
}
