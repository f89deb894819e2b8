package operate

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/core/algorithm"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

const (
	maxText, maxPerClient = 1024, 1000
	// A wider range than these is a slip of the hand.
	widestIPv4, widestIPv6 = 8, 16
)

var errNoClient = errors.New("no client was named; give an address, an identity or an attribute")

// prepareTarget spells the client as requests will.
func prepareTarget(e *decide.Engine, o *overrides.Override) error {
	for _, text := range []string{o.Identity, o.Attr, o.Policy, o.Rate, o.ID, o.Reason, o.By} {
		if len(text) > maxText || !utf8.ValidString(text) {
			return fmt.Errorf("%.80q cannot be stored; use at most %d bytes of UTF-8", text, maxText)
		}
	}
	switch t := o.Target(); {
	case o.IP.IsValid() && o.Identity+o.Attr != "", o.Identity != "" && o.Attr != "":
		return errors.New("more than one client was named; give either an address, an identity or an attribute")
	case o.Attr != "" && (t.Attr == "" || t.AttrValue == ""):
		return fmt.Errorf("%.80q is not an attribute; write it as in org=acme", o.Attr)
	case o.IP.IsSingleIP():
		addr := clientip.Unembed(clientip.Fold(o.IP.Addr()))
		if o.IP = netip.PrefixFrom(addr, 32); addr.Is6() {
			o.IP = netip.PrefixFrom(addr, e.Rules().Spec.IPv6Prefix)
		}
	case o.IP.Addr().Is4In6() && o.IP.Bits() >= 96:
		o.IP = netip.PrefixFrom(o.IP.Addr().Unmap(), o.IP.Bits()-96)
	}
	o.IP = o.IP.Masked()
	return checkStore(e)
}

func checkBlock(set *rules.Set, o *overrides.Override) error {
	switch {
	case o.Target() == overrides.Target{}:
		return errNoClient
	case !o.IP.IsValid():
		return checkAttr(set, o)
	case o.IP.Bits() < widestIPv4 || o.IP.Addr().Is6() && o.IP.Bits() < widestIPv6:
		return fmt.Errorf("%s is much of the internet; block at most a /%d, or in IPv6 a /%d", o.IP, widestIPv4, widestIPv6)
	case set.Resolver.Proxies.Overlaps(o.IP):
		return fmt.Errorf("%s covers a trusted proxy, and so everyone behind it; block the client's own address", o.Client())
	}
	return nil
}

// PolicyNamed returns a policy by the name that logs and metrics have for it.
func PolicyNamed(set *rules.Set, name string) (*rules.Policy, error) {
	for p := range set.Policies() {
		if p.Limiter == nil && p.Name == name {
			return p, nil
		}
	}
	return nil, fmt.Errorf("there is no policy %.80q; %s", name, spell.Fix(name, set.Names()))
}

func isGlobal(p *rules.Policy) bool { return len(p.Key) == 1 && p.KeyedBy(key.Global) }

func checkRate(set *rules.Set, o *overrides.Override) error {
	p, err := PolicyNamed(set, o.Policy)
	switch {
	case err != nil:
		return err
	case o.Target() == overrides.Target{} && !isGlobal(p):
		return errNoClient
	case o.Identity+o.Attr != "" && !p.AfterAuth:
		return fmt.Errorf("%q is charged before authentication, when no identity is known; name an address", p.Name)
	case strings.TrimSpace(o.Rate) == "":
		return errors.New("the rate is missing; give one, as in 5000/day, or off")
	}
	t, err := set.Overridden(p, o.Rate, false)
	if t != nil && err == nil && t.Counted.Capacity < p.Spec.Cost {
		return fmt.Errorf("a request costs %d under %q, and so could never fit in %s; use a higher rate, or block the client", p.Spec.Cost, p.Name, o.Rate)
	}
	if err != nil {
		return err
	}
	return checkAttr(set, o)
}

// checkAttr catches a misspelt name. Any other may be one that only the application knows.
func checkAttr(set *rules.Set, o *overrides.Override) error {
	var known []string
	for p := range set.Policies() {
		for _, part := range p.Key {
			if part.Kind == key.Attr {
				known = append(known, part.Name)
			}
		}
	}
	name := o.Target().Attr
	if nearest := spell.Nearest(name, known); name != "" && nearest != "" && !slices.Contains(known, name) && strings.EqualFold(name[:1], nearest[:1]) {
		return fmt.Errorf("no policy counts by the attribute %.80q; did you mean %q?", name, nearest)
	}
	return nil
}

// ownsCounter reports whether the target is exactly those who spend one counter.
func ownsCounter(p *rules.Policy, t overrides.Target, ipv6Prefix int) bool {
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
	case key.Attr:
		return t.Attr == part.Name
	default:
		return part.Kind == key.Global && t == overrides.Target{}
	}
}

// prepareGrant finds the client's current window.
func prepareGrant(ctx context.Context, e *decide.Engine, o *overrides.Override) error {
	set, t := e.Rules(), o.Target()
	p, err := PolicyNamed(set, o.Policy)
	switch {
	case err != nil:
		return err
	case p.Algorithm != algorithm.FixedWindow:
		return fmt.Errorf("%q is not a fixed-window, so it has no window to add to; override its rate", p.Name)
	case o.Units < 1 || o.Units > rate.MaxLimit:
		return fmt.Errorf("%d units are out of range; use 1 to 10^12", o.Units)
	case !ownsCounter(p, t, set.Spec.IPv6Prefix):
		return fmt.Errorf("%s has no one counter under %q, which counts by %v; name the client by that, or override its rate", o.Client(), p.Name, p.Key)
	}
	c := decide.Client{
		Context: ctx, Rules: set, Endpoint: rules.NoEndpoint, Addr: t.IP.Addr(), Identified: true,
		Identity: rules.Identity{ID: t.Identity, Attrs: map[string]string{t.Attr: t.AttrValue}, Plan: o.Plan},
	}
	window, err := currentWindow(e, &c, p)
	if err != nil {
		return err
	}
	if window.Used() == 0 { // else the store knows best when it ends
		c.Identity.Anchor = o.Anchor
	}
	o.Interval, o.Until = time.Duration(window.Tier.Rule.Interval)*time.Microsecond, o.Since.Add(time.Duration(window.Reset)*time.Microsecond)
	if end := decide.PeriodEnd(&c, &window); !end.IsZero() {
		o.Until = end.UTC()
	}
	switch {
	case window.Used() > 0:
		return nil
	case p.Spec.Anchored && o.Anchor.IsZero():
		return fmt.Errorf("%s has used nothing of %q, so the store does not show when its period ends; give its anchor", o.Client(), p.Name)
	case window.Tier.Rule.Align == algorithm.AlignNone:
		return fmt.Errorf("%s has no window of %q open, so it has its whole quota; override its rate", o.Client(), p.Name)
	}
	return nil
}

// currentWindow picks among the counters of plans whose intervals differ.
func currentWindow(e *decide.Engine, c *decide.Client, p *rules.Policy) (window decide.Check, err error) {
	b := rules.Bind(p)
	e.FindOverrides(c)
	counters, err := decide.CountersOf(e, c, &b, nil)
	var found []decide.Check
	for i := 0; err == nil && i < len(counters); i++ {
		if window, err = decide.Read(e, c, counters[i]); err != nil {
			err = fmt.Errorf("the store: %w", err)
		} else if len(counters) == 1 || c.Identity.Plan != "" && counters[i].Current || c.Identity.Plan == "" && window.Used() > 0 {
			found = append(found, window)
		}
	}
	if err == nil && len(found) != 1 {
		return window, fmt.Errorf("the plans of %q have different intervals; give the client's plan, on which the policy has to be on", p.Name)
	} else if err != nil {
		return window, err
	}
	return found[0], nil
}
