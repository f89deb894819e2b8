package admin

import (
	"context"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/ratelimit/ratelimit/core/api"
	"github.com/ratelimit/ratelimit/core/internal/deciding/clientip"
	"github.com/ratelimit/ratelimit/core/internal/deciding/decide"
	"github.com/ratelimit/ratelimit/core/internal/deciding/period"
	"github.com/ratelimit/ratelimit/core/internal/deciding/rules"
	"github.com/ratelimit/ratelimit/core/internal/operating/journal"
	"github.com/ratelimit/ratelimit/core/internal/operating/overrides"
	"github.com/ratelimit/ratelimit/core/internal/support/spell"
)

// lookup is a client as the operator has typed it.
type lookup struct {
	IP, Identity, Plan, Anchor string
	Attrs                      []string
}

func lookupOf(query url.Values) lookup {
	field := func(name string) string { return strings.TrimSpace(query.Get(name)) }
	l := lookup{IP: field("ip"), Identity: field("identity"), Plan: field("plan"), Anchor: field("anchor")}
	for _, attr := range query["attr"] {
		attr = strings.TrimSpace(attr)
		if attr != "" {
			l.Attrs = append(l.Attrs, attr)
		}
	}
	return l
}

func lookupFor(c journal.Client) lookup {
	l := lookup{Identity: spell.AsTyped(c.Identity), Attrs: overrides.TypedAttrs(c.Attrs), Plan: c.Plan, Anchor: c.Anchor}
	if c.IP.IsValid() {
		l.IP = c.IP.String()
	}
	return l
}

func lookupForTarget(o *api.Override) lookup {
	l := lookup{Identity: spell.AsTyped(o.Identity), Attrs: overrides.TypedAttrs(overrides.AttrsOf(o))}
	if o.IP.IsValid() {
		l.IP = overrides.Client(o)
	}
	return l
}

// Given reports whether it names a client.
func (l lookup) Given() bool { return l.IP+l.Identity != "" || len(l.Attrs) > 0 }

// Query returns the fields that are set.
func (l lookup) Query() url.Values {
	query := url.Values{"attr": l.Attrs}
	for name, value := range map[string]string{"ip": l.IP, "identity": l.Identity, "plan": l.Plan, "anchor": l.Anchor} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

// Link returns the address of the client's page, relative to any other.
func (l lookup) Link() string { return "?" + l.Query().Encode() }

// client is a lookup that has been read.
type client struct {
	// Request is one that the client could have sent.
	*decide.Request
	// addresses is the range that was given, which may be wider than one client.
	addresses netip.Prefix
}

func (l lookup) client(ctx context.Context, set *rules.Set) (c client, err error) {
	c.Request = &decide.Request{Context: ctx, Rules: set, Endpoint: rules.NoEndpoint}
	c.Identified = true
	c.Identity.ID = spell.Typed(l.Identity)
	c.Identity.Plan = l.Plan
	if c.Identity.Attrs, err = overrides.ParseAttrs(l.Attrs); err != nil {
		return c, err
	}
	if l.IP != "" {
		if err := c.setAddresses(l.IP); err != nil {
			return c, err
		}
	}
	if l.Anchor != "" {
		c.Identity.Anchor, err = period.ParseAnchor(l.Anchor)
	}
	return c, err
}

func (c *client) setAddresses(text string) error {
	r, err := clientip.ParseRange(text)
	c.addresses = r
	hasOneCounter := r.IsSingleIP() || r.Addr().Is6() && r.Bits() >= c.Rules.IPv6Prefix
	if err == nil && hasOneCounter {
		c.Addr = clientip.Unembed(r.Addr())
		c.addresses = c.AddressAsCounted()
	}
	return err
}

// made reports whether a rejected request was the client's, by the most telling thing known of it.
// One that was rejected before authentication has only its address.
func (c client) made(r *journal.Rejection) bool {
	switch attrs := c.Identity.Attrs; {
	case c.Identity.ID != "" && r.Identity != "":
		return r.Identity == c.Identity.ID
	case c.addresses.IsValid():
		return c.addresses.Contains(r.IP)
	default:
		lacksOne := func(name string) bool { return r.Attrs[name] != attrs[name] }
		return c.Identity.ID == "" && len(attrs) > 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(attrs)), lacksOne)
	}
}
