package decide

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/support/logbook"
)

// termsOf chooses a client's rate and cost under a policy. A nil tier skips it.
func (e *Engine) termsOf(c *Client, b *rules.Binding) (t *rules.Tier, cost int64, err error) {
	t, cost = b.Policy.TierFor(c.Identity.Plan), b.Cost
	if b.Policy.HasFuncs {
		t, cost, err = e.termsByFuncs(c, b)
	} else if c.overrides != nil {
		t, _ = e.tierOf(c, b)
	}
	if c.Costs != nil || c.Cost != 0 {
		cost = costBySubject(c, b.Policy, cost)
	}
	return t, cost, err
}

func costBySubject(c *Client, p *rules.Policy, own int64) int64 {
	cost, named := c.Costs[p.Name]
	switch {
	case p.Concurrent:
		return 1
	case named:
		return cost
	default:
		return cmp.Or(c.Cost, own)
	}
}

func (e *Engine) termsByFuncs(c *Client, b *rules.Binding) (t *rules.Tier, cost int64, err error) {
	p := b.Policy
	if skip, err := skipsByFunc(c, b); skip || err != nil {
		return nil, 0, err
	}
	if t, err = e.tierOf(c, b); t == nil || p.Spec.CostFunc == nil || b.OwnCost {
		return t, b.Cost, err
	}
	if cost, err = callPolicy(p, "CostFunc", p.Spec.CostFunc, c.request(b)); err == nil && cost < 0 {
		err = fmt.Errorf("ratelimit: policy %q: CostFunc returned %d; return 0 or more", p.Name, cost)
	}
	return t, cost, err
}

func skipsByFunc(c *Client, b *rules.Binding) (bool, error) {
	if b.Policy.Spec.SkipFunc == nil {
		return false, nil
	}
	return callPolicy(b.Policy, "SkipFunc", b.Policy.Spec.SkipFunc, c.request(b))
}

// tierByFunc returns RateFunc's rate, or t where that leaves it to the plans.
func tierByFunc(c *Client, b *rules.Binding, t *rules.Tier) (*rules.Tier, error) {
	p := b.Policy
	if p.Spec.RateFunc == nil {
		return t, nil
	}
	plan, err := callPolicy(p, "RateFunc", p.Spec.RateFunc, c.request(b))
	if err != nil {
		return nil, err
	}
	if plan != (rules.Plan{}) {
		if t, err = c.Rules.PlanTier(p, plan); err != nil {
			err = fmt.Errorf("ratelimit: %w", err)
		}
	}
	return t, err
}

// appendKey appends a client's key under a policy. The address stands in for a
// part that is missing.
func appendKey(k []byte, c *Client, b *rules.Binding, lookup Lookup, log *logbook.Log) (_ []byte, err error) {
	for _, part := range b.Policy.Key {
		var text string
		switch part.Kind {
		case key.IP, key.Network:
			if c.HTTP == nil && !c.Addr.IsValid() {
				text = c.Identity.ID // all that tells this subject from others
			} else if part.Kind == key.Network {
				k = key.AppendAddress(k, key.NetworkOf(c.Addr, c.Rules.Spec.IPv6Prefix).Addr(), c.Rules.Spec.IPv6Prefix)
				continue
			}
		case key.Global:
			k = key.AppendGlobal(k)
			continue
		case key.Endpoint:
			k = key.AppendEndpoint(k, c.EndpointOf(b).ID)
			continue
		case key.Func:
			if text, err = callPolicy(b.Policy, "KeyFunc", b.Policy.Spec.KeyFunc, c.request(b)); err != nil {
				return k, err
			}
		default:
			if text = c.Value(b, part, lookup); text == "" {
				warnOfMissing(log, c, b.Policy, part)
			}
		}
		if text == "" {
			k = key.AppendAddress(k, c.Addr, c.Rules.Spec.IPv6Prefix)
		} else {
			k = key.AppendText(k, text)
		}
	}
	return k, nil
}

func warnOfMissing(log *logbook.Log, c *Client, p *rules.Policy, part key.Part) {
	switch {
	case c.HTTP != nil && part.Kind == key.Identity && c.Identified: // the middleware has said more
	case c.HTTP != nil && (part.Kind == key.Header || part.Kind == key.Query || part.Kind == key.Host): // the client's to leave out
	default:
		log.Once(slog.LevelWarn, p.Name,
			"a request lacks part of a policy's key and is counted by address; if that is not meant, have the identity function or the route supply it",
			slog.String("key", part.String()))
	}
}

func callPolicy[T any](p *rules.Policy, name string, fn func(rules.Request) (T, error), r rules.Request) (value T, err error) {
	if err = Protect(func() (err error) { value, err = fn(r); return err }); err != nil {
		err = fmt.Errorf("ratelimit: policy %q: %s: %w", p.Name, name, err)
	}
	return value, err
}

// Protect calls one of the application's functions, and turns a panic into an error.
func Protect(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
