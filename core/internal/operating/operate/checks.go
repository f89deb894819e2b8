package operate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/counting/key"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rate"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/engine"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
	"github.com/ratelimit/ratelimit/core/store"
)

const (
	maxText = 1024
	// A wider range than these is a slip of the hand.
	widestIPv4 = 8
	widestIPv6 = 16
)

var errNoClient = errors.New("no client was named; give an address, an identity or an attribute")

func namesClient(o *api.Override) bool { return overrides.TargetOf(o) != overrides.Target{} }

// prepareTarget checks what every verb is given, and spells an address as requests will.
func prepareTarget(e *engine.Engine, o *api.Override) error {
	if err := prepareAttrs(o); err != nil {
		return err
	}
	attrs := strings.Join(overrides.TypedAttrs(o.Attrs), " ")
	for _, text := range []string{o.Identity, o.Attr, attrs, o.Policy, o.Rate, o.ID, o.Reason, o.By} {
		if len(text) > maxText || !utf8.ValidString(text) {
			return fmt.Errorf("%.80q cannot be stored; use at most %d bytes of UTF-8", text, maxText)
		}
	}
	hasAttrs := o.Attr+attrs != ""
	besideAnAddress := o.IP.IsValid() && (o.Identity != "" || hasAttrs)
	if besideAnAddress || o.Identity != "" && hasAttrs {
		return errors.New("more than one client was named; give either an address, an identity or attributes")
	}
	o.IP = asCounted(o.IP, e.Rules().IPv6Prefix).Masked()
	return checkStore(e)
}

// prepareAttrs leaves a lone attribute in Attr, and several in Attrs.
func prepareAttrs(o *api.Override) error {
	if o.Attr != "" && len(o.Attrs) > 0 {
		return errors.New("both Attr and Attrs are set; put them all in Attrs")
	}
	attrs := maps.Clone(overrides.AttrsOf(o))
	for name, value := range attrs {
		text := name + "=" + value
		unusable := strings.Contains(name, "=") || strings.Contains(text, overrides.Separator) || !utf8.ValidString(text)
		if name == "" || value == "" || unusable {
			return fmt.Errorf("%.80q is not an attribute; write it as in org=acme", cmp.Or(o.Attr, text))
		}
		if len(attrs) == 1 {
			o.Attr = text
		}
	}
	o.Attrs = nil
	if len(attrs) > 1 {
		o.Attrs = attrs
	}
	return nil
}

// asCounted returns the range in which requests from r are found.
func asCounted(r netip.Prefix, ipv6Prefix int) netip.Prefix {
	const mappedBits = 96 // in front of an IPv4 address within IPv6
	switch {
	case r.IsSingleIP():
		addr := clientip.Unembed(clientip.Fold(r.Addr()))
		if addr.Is6() {
			return netip.PrefixFrom(addr, ipv6Prefix)
		}
		return netip.PrefixFrom(addr, addr.BitLen())
	case r.Addr().Is4In6() && r.Bits() >= mappedBits:
		return netip.PrefixFrom(r.Addr().Unmap(), r.Bits()-mappedBits)
	default:
		return r
	}
}

func checkStore(e *engine.Engine) error {
	if _, ok := e.Counters.Store.Counters.(store.OverrideLog); !ok && !e.Counters.InProcess {
		return errors.New("the store cannot keep overrides; have its Counters implement store.OverrideLog, or use the memory, Redis, PostgreSQL or file store")
	}
	return nil
}

func checkLength(d time.Duration) error {
	if d < time.Second || d > rate.MaxInterval {
		return fmt.Errorf("a time of %v is out of range; say how long it lasts, from 1s to 366 days", d)
	}
	return nil
}

func checkBlock(set *rules.Set, o *api.Override) error {
	switch {
	case !namesClient(o):
		return errNoClient
	case !o.IP.IsValid():
		return checkAttr(set, o)
	case o.IP.Bits() < widestIPv4 || o.IP.Addr().Is6() && o.IP.Bits() < widestIPv6:
		return fmt.Errorf("%s is much of the internet; block at most a /%d, or in IPv6 a /%d", o.IP, widestIPv4, widestIPv6)
	case set.Resolver.CoversProxy(o.IP):
		return fmt.Errorf("%s covers a trusted proxy, and so everyone behind it; block the client's own address", overrides.Client(o))
	default:
		return nil
	}
}

// PolicyNamed returns a policy by the name that logs and metrics have for it.
func PolicyNamed(set *rules.Set, name string) (*rules.Policy, error) {
	for p := range set.Policies() {
		if p.Kind != rules.OwnLimiter && p.Name == name {
			return p, nil
		}
	}
	return nil, fmt.Errorf("there is no policy %.80q; %s", name, spell.Fix(name, set.Names()))
}

func isGlobal(p *rules.Policy) bool { return len(p.Key) == 1 && p.KeyedBy(key.Global) }

func checkRate(set *rules.Set, o *api.Override) error {
	p, err := PolicyNamed(set, o.Policy)
	switch {
	case err != nil:
		return err
	case !namesClient(o) && !isGlobal(p):
		return errNoClient
	case namesClient(o) && !o.IP.IsValid() && !p.AfterAuth:
		return fmt.Errorf("%q is charged before authentication, when no identity is known; name an address", p.Name)
	case strings.TrimSpace(o.Rate) == "":
		return errors.New("the rate is missing; give one, as in 5000/day, or off")
	}
	tier, err := p.Overridden(o.Rate, false)
	if err != nil {
		return err
	}
	if tier != nil && !tier.Fits(p.Spec.Cost) {
		return fmt.Errorf("a request costs %d under %q, and so could never fit in %s; use a higher rate, or block the client", p.Spec.Cost, p.Name, o.Rate)
	}
	return checkAttr(set, o)
}

// checkAttr catches a misspelt name. Any other may be one that only the application knows.
func checkAttr(set *rules.Set, o *api.Override) error {
	var known []string
	for p := range set.Policies() {
		for _, part := range p.Key {
			if part.Kind == key.Attr {
				known = append(known, part.Name)
			}
		}
	}
	for name := range overrides.AttrsOf(o) {
		// Short names are all near one another, so the first letter has to agree too.
		nearest := spell.Nearest(name, known)
		if !slices.Contains(known, name) && nearest != "" && strings.EqualFold(name[:1], nearest[:1]) {
			return fmt.Errorf("no policy counts by the attribute %.80q; did you mean %q?", name, nearest)
		}
	}
	return nil
}
