package operate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/clock"
)

// prepareGrant makes a grant last as long as the client's current window. The client's
// plan and anchor are needed only where the store does not show that window.
func prepareGrant(ctx context.Context, e *engine.Engine, o *api.Override, plan string, anchor time.Time) error {
	set := e.Rules()
	p, err := checkGrant(set, o)
	if err != nil {
		return err
	}
	t := overrides.TargetOf(o)
	req := &decide.Request{Context: ctx, Rules: set, Endpoint: rules.NoEndpoint}
	req.Addr = t.IP.Addr()
	req.Identified = true
	req.Identity = api.Identity{ID: t.Identity, Attrs: overrides.AttrsOf(o), Plan: plan}
	window, err := currentWindow(e, req, p)
	if err != nil {
		return err
	}

	switch client := overrides.Client(o); {
	case window.Used() > 0:
		anchor = time.Time{} // the store knows best when an open window ends
	case p.Spec.Anchored && anchor.IsZero():
		return fmt.Errorf("%s has used nothing of %q, so the store does not show when its period ends; give its anchor", client, p.Name)
	case window.Tier.Rule.Align == algorithm.AlignNone:
		return fmt.Errorf("%s has no window of %q open, so it has its whole quota; override its rate", client, p.Name)
	}
	o.Interval = clock.Duration(window.Tier.Rule.Interval)
	o.Until = o.Since.Add(clock.Duration(window.Reset))
	if end := window.PeriodEnd(anchor); !end.IsZero() {
		o.Until = end.UTC()
	}
	return nil
}

func checkGrant(set *rules.Set, o *api.Override) (*rules.Policy, error) {
	p, err := PolicyNamed(set, o.Policy)
	switch {
	case err != nil:
		return nil, err
	case p.Algorithm != algorithm.FixedWindow:
		return nil, fmt.Errorf("%q is not a fixed-window, so it has no window to add to; override its rate", p.Name)
	case o.Units < 1 || o.Units > rate.MaxLimit:
		return nil, fmt.Errorf("%d units are out of range; use 1 to 10^12", o.Units)
	case !ownsCounter(p, overrides.TargetOf(o), set.IPv6Prefix):
		return nil, fmt.Errorf("%s has no one counter under %q, which counts by %v; name the client by that, or override its rate", overrides.Client(o), p.Name, p.Key)
	default:
		return p, nil
	}
}

// ownsCounter reports whether the target is exactly those who spend one counter.
func ownsCounter(p *rules.Policy, t overrides.Target, ipv6Prefix int) bool {
	if t.Attr != "" {
		return !p.ByEndpoint() && t.Attr == strings.Join(p.OnlyAttrs(), overrides.Separator)
	}
	if len(p.Key) != 1 || p.ByEndpoint() {
		return false
	}
	switch part := p.Key[0]; part.Kind {
	case key.IP:
		return t.IP.IsSingleIP() || t.IP.Addr().Is6() && t.IP.Bits() == ipv6Prefix
	case key.Network:
		return t.IP.IsValid() && t.IP == key.NetworkOf(t.IP.Addr(), ipv6Prefix)
	case key.Identity:
		return t.Identity != ""
	default:
		return part.Kind == key.Global && t == overrides.Target{}
	}
}

// currentWindow reads the client's counter. Plans whose intervals differ have one each.
// Then it is that of the client's plan, or without a plan the only one in use.
func currentWindow(e *engine.Engine, req *decide.Request, p *rules.Policy) (decide.Check, error) {
	counters, err := e.Access().Of(req, new(rules.Bind(p)))
	if err != nil {
		return decide.Check{}, err
	}
	var found []decide.Check
	for _, counter := range counters {
		window, err := e.Access().Read(req.Context, counter)
		if err != nil {
			return decide.Check{}, fmt.Errorf("the store: %w", err)
		}
		isIt := counter.Current
		if req.Identity.Plan == "" {
			isIt = window.Used() > 0
		}
		if isIt || len(counters) == 1 {
			found = append(found, window)
		}
	}
	if len(found) != 1 {
		return decide.Check{}, fmt.Errorf("the plans of %q have different intervals; give the client's plan, on which the policy has to be on", p.Name)
	}
	return found[0], nil
}
